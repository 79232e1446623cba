add_library(belay_cuda_stand_in SHARED stand_in/devices.cpp stand_in/memory.cpp stand_in/streams.cpp)
target_include_directories(belay_cuda_stand_in PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(belay_cuda_stand_in PRIVATE Threads::Threads)
belay_configure_target(belay_cuda_stand_in)
# It stands for another's library, and runs a kernel's 256 threads one after the other.
target_compile_options(belay_cuda_stand_in PRIVATE -O2 -fno-sanitize=address,undefined)
set_target_properties(belay_cuda_stand_in PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/stand-in)

find_path(BELAY_CUDA_INCLUDE_DIR cuda.h PATHS /usr/local/cuda/include DOC "Optional, to check our declarations")
if(BELAY_CUDA_INCLUDE_DIR)
    add_library(belay_cuda_api_check OBJECT stand_in/api_check.cpp)
    target_include_directories(belay_cuda_api_check PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_include_directories(belay_cuda_api_check SYSTEM PRIVATE ${BELAY_CUDA_INCLUDE_DIR})
    belay_configure_target(belay_cuda_api_check)
endif()

add_executable(belay_gpu_tests buffer_test.cpp ipc_test.cpp kv_test.cpp order_test.cpp queued_copy_test.cpp rig.cpp)
target_link_libraries(belay_gpu_tests PRIVATE belay_test_support belay::belay GTest::gtest_main)
belay_configure_target(belay_gpu_tests)

add_executable(belay_first_gpu first_gpu.cpp)
target_link_libraries(belay_first_gpu PRIVATE belay::belay)
belay_configure_target(belay_first_gpu)

# All that ./dev test-gpu needs, outside the VM.
add_custom_target(belay_gpu)
add_dependencies(belay_gpu belay_cuda_stand_in belay_first_gpu belay_gpu_tests belay_conformance belay_faults)

function(belay_add_gpu_test suite variant)
    add_test(NAME gpu.${suite}/${variant} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/suite ${PROJECT_BINARY_DIR} ${suite})
    set_tests_properties(gpu.${suite}/${variant} PROPERTIES
        LABELS gpu TIMEOUT 600 COST 5 ENVIRONMENT BELAY_TEST_TRANSPORTS=${variant})
endfunction()

foreach(transport IN LISTS transports)
    belay_add_gpu_test(gpu_tests ${transport})
endforeach()
foreach(transport shm tcp)
    belay_add_gpu_test(conformance ${transport})
    belay_add_gpu_test(faults ${transport})
endforeach()
