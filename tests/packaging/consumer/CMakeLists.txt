# A project that knows Belay only as installed. It sets no C++ standard: belay::belay must bring its own.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(belay 0.1 REQUIRED)
add_executable(consumer "${EXAMPLE}")
target_link_libraries(consumer PRIVATE belay::belay)
