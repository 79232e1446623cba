# A project of its own, which ../build-release configures. It has no build type, and so is not optimised.
cmake_minimum_required(VERSION 3.25)
project(belay_release LANGUAGES CXX)

set(BELAY_BUILD_COMMAND ON CACHE BOOL "")
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 32)
add_subdirectory(${RELEASE_SOURCES} release)

file(GLOB sources CONFIGURE_DEPENDS ${PEER_SOURCES}/*.cpp)
add_executable(peer ${sources})
target_link_libraries(peer PRIVATE belay::belay)
set_target_properties(peer PROPERTIES RUNTIME_OUTPUT_DIRECTORY release/bin)
