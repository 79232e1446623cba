# Run by cpack on the staged files. What the library and the command link goes in Depends, and what only a module
# links in Recommends. CPACK_DEBIAN_PACKAGE_SHLIBDEPS would make UCX, libfabric and libibverbs all compulsory.
find_program(shlibdeps dpkg-shlibdeps)
if(NOT shlibdeps)
    message(FATAL_ERROR "Making a .deb needs dpkg-shlibdeps (Debian: dpkg-dev)")
endif()

set(staged "${CPACK_TEMPORARY_DIRECTORY}")
file(GLOB_RECURSE library "${staged}/libbelay.so.${CPACK_PACKAGE_VERSION}")
file(GLOB_RECURSE modules "${staged}/libbelay_*.so")
file(GLOB command "${staged}${CPACK_PACKAGING_INSTALL_PREFIX}/bin/*")
cmake_path(GET library PARENT_PATH library_directory)

# It expects a source package, and to be told that libbelay is part of it.
set(scratch "${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps")
file(WRITE "${scratch}/debian/control" "")
file(COPY_FILE "${CPACK_BELAY_SHLIBS}" "${scratch}/debian/shlibs.local")
execute_process(
    COMMAND "${shlibdeps}" -O --warnings=0 "-x${CPACK_PACKAGE_NAME}" "-l${library_directory}"
            -dDepends "${library}" ${command} -dRecommends ${modules}
    WORKING_DIRECTORY "${scratch}" OUTPUT_VARIABLE fields ERROR_VARIABLE complaints RESULT_VARIABLE status)
if(NOT status EQUAL 0 OR NOT fields MATCHES "shlibs:Depends=([^\n]+)")
    message(FATAL_ERROR "dpkg-shlibdeps cannot tell which packages Belay needs:\n${complaints}")
endif()
set(CPACK_DEBIAN_PACKAGE_DEPENDS "${CMAKE_MATCH_1}")

if(fields MATCHES "shlibs:Recommends=([^\n]+)")
    set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "${CMAKE_MATCH_1}")
endif()
# Without its drivers, libibverbs finds no device.
if(CPACK_DEBIAN_PACKAGE_RECOMMENDS MATCHES "libibverbs")
    string(APPEND CPACK_DEBIAN_PACKAGE_RECOMMENDS ", ibverbs-providers")
endif()
