# The stand-ins replace functions of the C library, so these tests are a program of their own.
add_executable(belay_sites
    cgroup_test.cpp
    gvisor_test.cpp
    huge_pages_test.cpp
    named_options_test.cpp
    stand_ins.cpp
    ../faults/relay.cpp)
target_link_libraries(belay_sites PRIVATE belay_test_support belay::belay GTest::gtest_main ${CMAKE_DL_LIBS})
belay_configure_target(belay_sites)
set_source_files_properties(stand_ins.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(belay_sites PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME sites COMMAND belay_sites --gtest_brief=1)
set_tests_properties(sites PROPERTIES LABELS sites TIMEOUT 600)

add_library(belay_stand_ins MODULE stand_ins.cpp)
belay_configure_target(belay_stand_ins)
target_link_libraries(belay_stand_ins PRIVATE ${CMAKE_DL_LIBS})
