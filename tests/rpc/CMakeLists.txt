add_executable(belay_rpc_tests
    call_test.cpp
    channel_test.cpp
    lending_reply_test.cpp
    lending_test.cpp
    limits_test.cpp
    server_test.cpp
    sharing_test.cpp
    stress_test.cpp)
target_link_libraries(belay_rpc_tests PRIVATE belay_test_support belay::belay GTest::gtest_main)
belay_configure_target(belay_rpc_tests)
belay_add_variant_tests(belay_rpc_tests rpc)
