# The library has the handles. Whatever needs libibverbs or librdmacm is in a module.
if(NOT TARGET belay_verbs)
    return()
endif()
belay_sources_in(sources engine)
target_sources(belay_verbs PRIVATE ${sources})
target_compile_definitions(belay_verbs PRIVATE BELAY_API_ENTRY=${module_entry}_api)

pkg_check_modules(rdmacm IMPORTED_TARGET librdmacm)
if(NOT rdmacm_FOUND)
    message(STATUS "Skipping raw connections through librdmacm: it was not found (Debian: librdmacm-dev)")
    return()
endif()
belay_add_module(rdmacm LIBRARIES PkgConfig::rdmacm SOURCES rdmacm/cm_id.cpp)
