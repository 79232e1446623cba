# The library has the handles, and holds the memory. Whatever includes UCX's headers is in the module.
if(NOT TARGET belay_ucx)
    return()
endif()
belay_sources_in(sources engine)
target_sources(belay_ucx PRIVATE ${sources})
target_compile_definitions(belay_ucx PRIVATE BELAY_API_ENTRY=${module_entry}_api)
