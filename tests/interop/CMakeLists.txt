# Raw connections, options and events. All but the suite WithoutDevice are for tests/on-soft-roce.
if(NOT TARGET belay_rdmacm)
    return()
endif()

add_executable(belay_interop
    cancel_test.cpp
    connect_test.cpp
    data_test.cpp
    event_test.cpp
    listing_test.cpp
    option_test.cpp
    program_test.cpp
    raw.cpp
    spy.cpp)
target_link_libraries(belay_interop PRIVATE belay_test_support belay::belay GTest::gtest_main ${CMAKE_DL_LIBS})
target_include_directories(belay_interop PRIVATE ${ibverbs_INCLUDE_DIRS})
target_link_options(belay_interop PRIVATE LINKER:--export-dynamic-symbol=ibv_*)
belay_configure_target(belay_interop)
add_test(NAME interop COMMAND belay_interop --gtest_brief=1 --gtest_filter=WithoutDevice.*)
set_tests_properties(interop PROPERTIES LABELS unit TIMEOUT 60)
