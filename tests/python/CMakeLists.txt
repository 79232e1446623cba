set(environment BELAY_TEST_BUILD=${PROJECT_BINARY_DIR})
if(CMAKE_BUILD_TYPE STREQUAL Debug)
    list(APPEND environment BELAY_TEST_DEBUG=1)
endif()
set(python_transports shm tcp)

# The interpreter has no sanitizer of its own, and leaks on purpose. The runtime needs libstdc++ to be there too.
if(CMAKE_CXX_FLAGS MATCHES fsanitize=address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
        OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
    list(APPEND environment LD_PRELOAD=${runtime}:libstdc++.so.6 ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
        PYTHONMALLOC=malloc BELAY_TEST_SCALE=0.05 BELAY_TEST_LOOPS=asyncio BELAY_TEST_NO_TORCH=1)
    set(python_transports shm)
endif()

foreach(transport IN LISTS python_transports)
    add_test(NAME python/${transport} COMMAND ${PROJECT_BINARY_DIR}/python/python -m pytest --quiet
        WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(python/${transport} PROPERTIES
        LABELS python TIMEOUT 900 COST 20 ENVIRONMENT "${environment};BELAY_TEST_TRANSPORTS=${transport}")
endforeach()
