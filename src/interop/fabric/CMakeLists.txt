# The library has the handles. Whatever needs libfabric is in the module.
pkg_check_modules(fabric IMPORTED_TARGET GLOBAL libfabric>=1.17)
pkg_check_modules(isal IMPORTED_TARGET libisal)
if(NOT fabric_FOUND OR NOT isal_FOUND)
    message(STATUS "Skipping the transfer service: it needs libfabric 1.17 or later, and ISA-L "
                   "(Debian: libfabric-dev libisal-dev)")
    return()
endif()

belay_sources_in(sources ../../drivers/ofi engine)
belay_add_module(fabric LIBRARIES PkgConfig::fabric PkgConfig::isal Threads::Threads SOURCES ${sources})
