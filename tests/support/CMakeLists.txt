add_library(belay_test_support STATIC
    checks.cpp fixture.cpp gpu.cpp mapped_file.cpp process.cpp simulated_program.cpp socket.cpp variant.cpp)
target_include_directories(belay_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(belay_test_support PUBLIC belay::belay GTest::gtest Threads::Threads ${CMAKE_DL_LIBS})
belay_configure_target(belay_test_support)
list(JOIN variants , usual_variants)
target_compile_definitions(belay_test_support PRIVATE BELAY_USUAL_VARIANTS="${usual_variants}")
