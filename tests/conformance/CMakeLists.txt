add_executable(belay_conformance
    allocation_test.cpp
    bystander_test.cpp
    cancel_test.cpp
    cancel_loses_nothing_test.cpp
    chaos_test.cpp
    connect_test.cpp
    connection_end_test.cpp
    connection_set_test.cpp
    credit_test.cpp
    device_test.cpp
    diagnostics_test.cpp
    failure_test.cpp
    hygiene_test.cpp
    large_packet_test.cpp
    lease_test.cpp
    lease_terms_test.cpp
    library_test.cpp
    long_run_test.cpp
    loop_test.cpp
    mapped_file_test.cpp
    message_test.cpp
    model_test.cpp
    one_sided_test.cpp
    probe_test.cpp
    prompt_cancel_test.cpp
    receive_test.cpp
    revoke_test.cpp
    screen_test.cpp
    send_run_test.cpp
    shrinking_file_test.cpp
    stream_test.cpp)
target_link_libraries(belay_conformance PRIVATE belay_test_support belay::belay GTest::gtest_main)
belay_configure_target(belay_conformance)

# Only this directory gets the simulated variants. The fault suite, for one, needs real processes.
list(APPEND variants sim sim_reordering sim_slow_to_quiesce sim_rails)
if(TARGET belay_ofi)
    list(APPEND variants ofi_shared)
endif()
belay_add_variant_tests(belay_conformance conformance)
