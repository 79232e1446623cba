pkg_check_modules(ucx IMPORTED_TARGET ucx>=1.13)
if(NOT ucx_FOUND)
    message(STATUS "Skipping the ucx transport: UCX 1.13 or later was not found (Debian: libucx-dev)")
    return()
endif()

belay_sources_in(sources ../../drivers/ucx .)
belay_add_module(ucx LIBRARIES PkgConfig::ucx SOURCES ${sources})
