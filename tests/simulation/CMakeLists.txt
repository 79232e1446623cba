add_executable(belay_simulation
    history.cpp
    ledger.cpp
    party.cpp
    party_leases.cpp
    party_messages.cpp
    party_transfers.cpp
    plot.cpp
    program.cpp
    program_test.cpp
    rails_failover_test.cpp
    rails_pairing_test.cpp
    rails_striping_test.cpp
    simulation_test.cpp
    stage.cpp
    sweep.cpp
    sweep_lending_test.cpp
    sweep_messages_test.cpp
    sweep_one_sided_test.cpp
    sweep_rpc_test.cpp
    sweep_worker_test.cpp)
target_link_libraries(belay_simulation PRIVATE belay_test_support belay::belay GTest::gtest_main)
belay_configure_target(belay_simulation)
gtest_discover_tests(belay_simulation DISCOVERY_MODE PRE_TEST PROPERTIES LABELS simulation TIMEOUT 600)
