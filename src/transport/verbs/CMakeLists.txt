pkg_check_modules(ibverbs IMPORTED_TARGET libibverbs)
if(NOT ibverbs_FOUND)
    message(STATUS "Skipping the verbs transport: libibverbs was not found (Debian: libibverbs-dev)")
    return()
endif()

belay_add_module(verbs LIBRARIES PkgConfig::ibverbs SOURCES
    completion_queue.cpp
    device.cpp
    event_feed.cpp
    keys.cpp
    monitor.cpp
    queue_pair.cpp
    route.cpp
    settings.cpp
    site.cpp
    verbs_link.cpp
    verbs_transport.cpp)
