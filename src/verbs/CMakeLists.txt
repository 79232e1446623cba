# The library has the handles, and the modules all that needs libibverbs or librdmacm.
add_library(belay_verbs_front OBJECT
    devices.cpp
    module.cpp)
belay_configure_library(belay_verbs_front)
target_include_directories(belay_verbs_front PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(belay_verbs_front PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(belay PRIVATE $<BUILD_INTERFACE:belay_verbs_front>)

if(NOT TARGET belay_verbs)
    return()
endif()
target_sources(belay_verbs PRIVATE
    engine/entry.cpp
    engine/listing.cpp)
target_compile_definitions(belay_verbs PRIVATE BELAY_API_ENTRY=${module_entry}_api)
