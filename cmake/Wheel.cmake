# The native part of the Python package, which finds all that it needs by relative paths:
#   _native.so    bin/belay    lib/libbelay.so and what it links    lib/belay/, the modules
add_custom_target(belay_wheel)
add_dependencies(belay_wheel belay_python belay_command)

function(belay_put_in_wheel target destination way_to_libraries)
    if(TARGET ${target})
        set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${way_to_libraries}")
        install(TARGETS ${target} DESTINATION ${destination})
    endif()
endfunction()

# A wheel cannot have links, so the library has only the name that programs ask for.
set_property(TARGET belay PROPERTY VERSION)
set_target_properties(belay PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS belay LIBRARY DESTINATION lib NAMELINK_SKIP)
belay_put_in_wheel(belay_python . lib)
belay_put_in_wheel(belay_command bin ../lib)
# The RDMA libraries stay out: they have to match the machine's drivers.
foreach(module verbs ucx ofi)
    belay_put_in_wheel(belay_${module} lib/belay ..)
endforeach()

install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:belay_command> RESOLVED_DEPENDENCIES_VAR libraries
        PRE_INCLUDE_REGEXES "^lib(fmt|sodium|xxhash|belay)[.]" PRE_EXCLUDE_REGEXES .)
    list(FILTER libraries EXCLUDE REGEX "/libbelay[^/]*$")
    foreach(library IN LISTS libraries)
        cmake_path(GET library FILENAME name)
        file(REAL_PATH ${library} contents)
        file(INSTALL ${contents} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib RENAME ${name})
    endforeach()
]])
# Their licences ask to go with them.
file(GLOB notices /usr/share/doc/libfmt-dev/copyright /usr/share/doc/libsodium-dev/copyright
    /usr/share/doc/libxxhash-dev/copyright /usr/share/doc/libcli11-dev/copyright
    /usr/share/doc/nlohmann-json3-dev/copyright)
foreach(notice IN LISTS notices)
    string(REGEX REPLACE ".*/(.*)-dev/copyright" "\\1" name ${notice})
    file(REAL_PATH ${notice} contents)
    install(FILES ${contents} DESTINATION lib/licenses RENAME ${name})
endforeach()
