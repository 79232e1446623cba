add_executable(belay_unit
    buffer_test.cpp
    carrier_test.cpp
    claim_test.cpp
    foreign_test.cpp
    handle_test.cpp
    inbox_test.cpp
    interfaces_test.cpp
    leases_test.cpp
    log_test.cpp
    mailbox_test.cpp
    messages_test.cpp
    metrics_test.cpp
    operation_test.cpp
    oracle_test.cpp
    poller_test.cpp
    stream_close_test.cpp
    rail_set_test.cpp
    structures_test.cpp
    task_test.cpp
    transfers_test.cpp
    when_all_test.cpp
    worker_thread_test.cpp)
belay_configure_target(belay_unit)
target_link_libraries(belay_unit PRIVATE belay_objects GTest::gtest_main)
gtest_discover_tests(belay_unit DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)
