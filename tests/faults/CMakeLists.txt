add_executable(belay_faults
    addresses_test.cpp
    blocked_path_test.cpp
    descriptor_limit_test.cpp
    device_test.cpp
    footprint.cpp
    fork_test.cpp
    hosts.cpp
    late_access_test.cpp
    lost_peer_test.cpp
    names_test.cpp
    network.cpp
    packet_loss_test.cpp
    partition_test.cpp
    peer.cpp
    plain_data_test.cpp
    queued_work_test.cpp
    rails_test.cpp
    random_signal_test.cpp
    relay.cpp
    relay_test.cpp
    scale_test.cpp
    standard_descriptors_test.cpp
    traffic.cpp)
target_link_libraries(belay_faults PRIVATE belay_test_support belay::belay GTest::gtest_main)
belay_configure_target(belay_faults)
belay_add_variant_tests(belay_faults faults)
