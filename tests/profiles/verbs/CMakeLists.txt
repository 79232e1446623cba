# For tests/on-soft-roce.
if(NOT TARGET belay_verbs)
    return()
endif()

add_library(belay_verbs_profile SHARED device.cpp profiles.cpp sysfs.cpp)
target_include_directories(belay_verbs_profile PUBLIC ${PROJECT_SOURCE_DIR}/tests PRIVATE ${ibverbs_INCLUDE_DIRS})
target_compile_features(belay_verbs_profile PUBLIC cxx_std_20)
target_link_libraries(belay_verbs_profile PRIVATE ${CMAKE_DL_LIBS})
belay_configure_target(belay_verbs_profile)
set_target_properties(belay_verbs_profile PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_dependencies(belay_gpu belay_verbs_profile)

add_executable(belay_device_tests
    bandwidth_test.cpp
    key_test.cpp
    quirk_test.cpp
    receive_test.cpp
    registration_test.cpp)
target_link_libraries(belay_device_tests PRIVATE belay_verbs_profile belay_test_support belay::belay GTest::gtest_main)
target_include_directories(belay_device_tests PRIVATE ${ibverbs_INCLUDE_DIRS})
belay_configure_target(belay_device_tests)
