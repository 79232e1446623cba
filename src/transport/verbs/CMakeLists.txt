pkg_check_modules(ibverbs IMPORTED_TARGET libibverbs)
if(NOT ibverbs_FOUND)
    message(STATUS "Skipping the verbs transport: libibverbs was not found (Debian: libibverbs-dev)")
    return()
endif()

add_library(belay_verbs MODULE
    completion_queue.cpp
    device.cpp
    keys.cpp
    queue_pair.cpp
    route.cpp
    verbs_link.cpp
    verbs_transport.cpp)
belay_configure_library(belay_verbs)
target_link_libraries(belay_verbs PRIVATE belay PkgConfig::ibverbs)
target_link_options(belay_verbs PRIVATE $<$<NOT:$<CXX_COMPILER_ID:Clang>>:LINKER:--no-undefined>)
target_compile_definitions(belay_verbs PRIVATE BELAY_MODULE_ENTRY=${module_entry})
set_target_properties(belay_verbs PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/belay)
