# The library has the handles, and the modules all that needs libibverbs or librdmacm.
add_library(belay_verbs_front OBJECT
    channel.cpp
    channel_setup.cpp
    connect.cpp
    connection.cpp
    grant.cpp
    listener.cpp
    sends.cpp)
belay_configure_library(belay_verbs_front)
target_include_directories(belay_verbs_front PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(belay_verbs_front PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(belay PRIVATE $<BUILD_INTERFACE:belay_verbs_front>)

if(NOT TARGET belay_verbs)
    return()
endif()
target_sources(belay_verbs PRIVATE
    engine/device_queues.cpp
    engine/entry.cpp
    engine/listing.cpp
    engine/translation.cpp)
target_compile_definitions(belay_verbs PRIVATE BELAY_API_ENTRY=${module_entry}_api)

pkg_check_modules(rdmacm IMPORTED_TARGET librdmacm)
if(NOT rdmacm_FOUND)
    message(STATUS "Skipping raw connections through librdmacm: it was not found (Debian: librdmacm-dev)")
    return()
endif()
belay_add_module(rdmacm LIBRARIES PkgConfig::rdmacm SOURCES
    rdmacm/events.cpp
    rdmacm/rendezvous.cpp)
