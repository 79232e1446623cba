pkg_check_modules(ibverbs IMPORTED_TARGET libibverbs)
if(NOT ibverbs_FOUND)
    message(STATUS "Skipping the verbs transport: libibverbs was not found (Debian: libibverbs-dev)")
    return()
endif()

belay_sources_in(sources ../../drivers/verbs .)
belay_add_module(verbs LIBRARIES PkgConfig::ibverbs SOURCES ${sources})
