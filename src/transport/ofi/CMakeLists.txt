pkg_check_modules(libfabric IMPORTED_TARGET libfabric>=1.17)
if(NOT libfabric_FOUND)
    message(STATUS "Skipping the ofi transport: libfabric 1.17 or later was not found (Debian: libfabric-dev)")
    return()
endif()

belay_sources_in(sources ../../drivers/ofi .)
belay_add_module(ofi LIBRARIES PkgConfig::libfabric SOURCES ${sources})
