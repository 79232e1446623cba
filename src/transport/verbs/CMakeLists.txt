pkg_check_modules(ibverbs IMPORTED_TARGET libibverbs)
if(NOT ibverbs_FOUND)
    message(STATUS "Skipping the verbs transport: libibverbs was not found (Debian: libibverbs-dev)")
    return()
endif()

belay_add_module(verbs LIBRARIES PkgConfig::ibverbs SOURCES
    completion_queue.cpp
    device.cpp
    keys.cpp
    queue_pair.cpp
    route.cpp
    verbs_link.cpp
    verbs_transport.cpp)
