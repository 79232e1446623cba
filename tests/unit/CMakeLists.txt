add_executable(belay_unit
    buffer_test.cpp
    operation_test.cpp
    oracle_test.cpp
    structures_test.cpp
    task_test.cpp)
belay_configure_target(belay_unit)
target_link_libraries(belay_unit PRIVATE belay_objects GTest::gtest_main)
gtest_discover_tests(belay_unit DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)

# The README's program, as it stands there.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md)
file(READ ${PROJECT_SOURCE_DIR}/README.md readme)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${readme}")
file(GENERATE OUTPUT readme.cpp CONTENT "${CMAKE_MATCH_1}")
add_executable(belay_readme ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp)
belay_configure_target(belay_readme)
target_link_libraries(belay_readme PRIVATE belay::belay)
add_test(NAME Readme.ProgramRuns COMMAND belay_readme)
set_tests_properties(Readme.ProgramRuns PROPERTIES
    LABELS unit TIMEOUT 60 ENVIRONMENT BELAY_TRANSPORT=auto PASS_REGULAR_EXPRESSION "^hello over shm\n$")
