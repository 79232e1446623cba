add_executable(belay_kv_tests engine_test.cpp server.cpp stress_test.cpp)
target_link_libraries(belay_kv_tests PRIVATE belay_test_support belay::belay GTest::gtest_main)
belay_configure_target(belay_kv_tests)
belay_add_variant_tests(belay_kv_tests kv)
