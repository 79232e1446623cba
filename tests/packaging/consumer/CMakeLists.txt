# A user's project, with Belay installed or fetched. It sets no C++ standard: belay::belay must bring its own.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(REPOSITORY)
    include(FetchContent)
    FetchContent_Declare(belay GIT_REPOSITORY "${REPOSITORY}" GIT_TAG main)
    FetchContent_MakeAvailable(belay)
else()
    find_package(belay ${WANTED_VERSION} REQUIRED)
endif()
include(CTest)

foreach(program IN ITEMS hand_back load_modules)
    add_executable(${program} ${program}.cpp)
    target_link_libraries(${program} PRIVATE belay::belay)
endforeach()
