# `cpack` makes one Debian package of all that is installed.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT "The Belay maintainers")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/DebianDependencies.cmake")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Belay is a C++20 library for messages and one-sided reads and writes, on\nlibibverbs, UCX, libfabric, shared memory or TCP. This package has the\nlibrary, its modules and headers, and the belay command.")
# These have ldconfig run, and let other packages work out that they need this one.
# CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS would warn about every module.
set(control "${PROJECT_BINARY_DIR}/debian")
get_target_property(soversion belay SOVERSION)
file(WRITE "${control}/triggers" "activate-noawait ldconfig\n")
file(WRITE "${control}/shlibs" "libbelay ${soversion} belay (>= ${PROJECT_VERSION})\n")
set(CPACK_BELAY_SHLIBS "${control}/shlibs")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${control}/triggers" "${control}/shlibs")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
