find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(conformance)
if(BELAY_BUILD_COMMAND AND BELAY_BUILD_EXAMPLES)
    add_subdirectory(command)
endif()
