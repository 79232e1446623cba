add_executable(belay_unit
    buffer_test.cpp
    carrier_test.cpp
    interfaces_test.cpp
    log_test.cpp
    operation_test.cpp
    oracle_test.cpp
    structures_test.cpp
    task_test.cpp)
belay_configure_target(belay_unit)
target_link_libraries(belay_unit PRIVATE belay_objects GTest::gtest_main)
gtest_discover_tests(belay_unit DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)

# Runs the first C++ program in a document, as it stands there.
function(belay_test_document name document expected_output)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${document})
    file(READ ${PROJECT_SOURCE_DIR}/${document} text)
    string(REGEX MATCH "```cpp\n([^`]*)```" block "${text}")
    file(GENERATE OUTPUT ${name}.cpp CONTENT "${CMAKE_MATCH_1}")
    add_executable(belay_${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
    belay_configure_target(belay_${name})
    target_link_libraries(belay_${name} PRIVATE belay::belay)
    add_test(NAME Documents.${name} COMMAND belay_${name})
    set_tests_properties(Documents.${name} PROPERTIES
        LABELS unit TIMEOUT 60 ENVIRONMENT BELAY_TRANSPORT=auto PASS_REGULAR_EXPRESSION "^${expected_output}\n$")
endfunction()

belay_test_document(readme README.md "hello over shm")
belay_test_document(testing_page docs/testing.md "fenced every time")
belay_test_document(streams_page docs/streams.md "bytes in order")
