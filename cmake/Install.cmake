# The library, its modules, the command, and the files for find_package and pkg-config.
# They refer to each other by relative paths, so the prefix can be moved afterwards.
include(CMakePackageConfigHelpers)

# Sets `result` to the way from one install directory to another. Each is absolute, or under the prefix.
function(belay_path_between result from to)
    cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" NORMALIZE)
    cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" NORMALIZE)
    cmake_path(RELATIVE_PATH to BASE_DIRECTORY "${from}")
    set(${result} "${to}" PARENT_SCOPE)
endfunction()

# Installs a program or a module that finds libbelay wherever the prefix is.
function(belay_install_dependent target destination)
    if(TARGET ${target})
        belay_path_between(to_library "${destination}" "${CMAKE_INSTALL_LIBDIR}")
        set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${to_library}")
        install(TARGETS ${target} DESTINATION "${destination}")
    endif()
endfunction()

install(TARGETS belay EXPORT belay-targets)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/belay" TYPE INCLUDE)
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" TYPE DOC)
get_property(modules GLOBAL PROPERTY BELAY_MODULES)
foreach(module IN LISTS modules)
    belay_install_dependent(${module} "${CMAKE_INSTALL_LIBDIR}/belay")
endforeach()
belay_install_dependent(belay_command "${CMAKE_INSTALL_BINDIR}")

set(package_directory "${CMAKE_INSTALL_LIBDIR}/cmake/belay")
install(EXPORT belay-targets NAMESPACE belay:: DESTINATION "${package_directory}")
configure_package_config_file("${CMAKE_CURRENT_LIST_DIR}/belay-config.cmake.in" belay-config.cmake
    INSTALL_DESTINATION "${package_directory}" NO_SET_AND_CHECK_MACRO)
# A program written against one release builds with every later one.
write_basic_package_version_file(belay-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/belay-config.cmake" "${PROJECT_BINARY_DIR}/belay-config-version.cmake"
    DESTINATION "${package_directory}")

set(pkgconfig_directory "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
belay_path_between(pkgconfig_to_headers "${pkgconfig_directory}" "${CMAKE_INSTALL_INCLUDEDIR}")
configure_file("${CMAKE_CURRENT_LIST_DIR}/belay.pc.in" belay.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/belay.pc" DESTINATION "${pkgconfig_directory}")
