if(NOT TARGET example_fabric_target)
    message(STATUS "Skipping the transfer service's tests: they need its module and the examples")
    return()
endif()

add_executable(belay_fabric_tests
    advertisement_test.cpp
    delivery_test.cpp
    failure_test.cpp
    hygiene_test.cpp
    lifecycle_test.cpp
    modes_test.cpp
    plain_client.cpp
    registration_test.cpp
    rig.cpp
    stall_test.cpp
    stress_test.cpp
    strict_provider.cpp
    transfer_test.cpp)
belay_configure_target(belay_fabric_tests)
target_link_libraries(belay_fabric_tests PRIVATE belay_test_support GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_definitions(belay_fabric_tests PRIVATE BELAY_PLAIN_CLIENT="$<TARGET_FILE:example_fabric_target>")
add_dependencies(belay_fabric_tests example_fabric_server example_fabric_target)

# The strict provider stands in for two of libfabric's functions, and leaves loading it to the module.
target_include_directories(belay_fabric_tests SYSTEM PRIVATE ${fabric_INCLUDE_DIRS})
set_target_properties(belay_fabric_tests PROPERTIES ENABLE_EXPORTS ON)

# A process for each suite and not each test, because libfabric is slow to load. Fewer receive buffers,
# which transfers never use, make its endpoints quicker to open.
foreach(suite IN ITEMS Advertisements Delivery Failures Hygiene Lifecycle Modes Registration Stalls Stress Transfers)
    add_test(NAME fabric.${suite} COMMAND belay_fabric_tests --gtest_filter=${suite}.*)
    set_tests_properties(fabric.${suite} PROPERTIES
        LABELS fabric TIMEOUT 300 ENVIRONMENT FI_OFI_RXM_MSG_RX_SIZE=128)
endforeach()

add_test(NAME fabric.Example COMMAND sh -c "\"$0\" | \"$1\""
    $<TARGET_FILE:example_fabric_target> $<TARGET_FILE:example_fabric_server>)
set_tests_properties(fabric.Example PROPERTIES LABELS fabric TIMEOUT 60 PASS_REGULAR_EXPRESSION
    "^read 12 bytes: hello from C\nwrote 16 bytes [^\n]*\nthe client's memory holds: hello from Belay\n$")
