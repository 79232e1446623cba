find_package(GTest REQUIRED)
include(GoogleTest)

# Most of a test's compile time goes on GoogleTest's headers, and on optimising its macros.
if(NOT DEFINED CMAKE_UNITY_BUILD)
    set(CMAKE_UNITY_BUILD ON)
    set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)
endif()
add_compile_options("$<$<CONFIG:RelWithDebInfo>:-O1;-g1>")
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)  # which takes a source for a header

# The transports that were built, and that need no device.
set(transports shm tcp)
set(variants shm shm_checked tcp)
foreach(library ucx ofi)
    if(TARGET belay_${library})
        list(APPEND transports ${library})
        list(APPEND variants ${library} ${library}_native)
    endif()
endforeach()

# A test for each variant, and one for what is the same on all. A process for each case would spend most of its
# time loading libraries.
function(belay_add_variant_tests target label)
    add_test(NAME ${label} COMMAND ${target} --gtest_brief=1 --gtest_filter=-*/*)
    set_tests_properties(${label} PROPERTIES LABELS ${label} TIMEOUT 600)
    foreach(variant IN LISTS variants)
        add_test(NAME ${label}/${variant} COMMAND ${target} --gtest_brief=1 --gtest_filter=*/*)
        set_tests_properties(${label}/${variant} PROPERTIES
            LABELS ${label} TIMEOUT 600 COST 10 ENVIRONMENT BELAY_TEST_TRANSPORTS=${variant})
    endforeach()
endfunction()

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(simulation)
add_subdirectory(conformance)
add_subdirectory(rpc)
add_subdirectory(asio)
add_subdirectory(faults)
add_subdirectory(fabric)
add_subdirectory(interop)
add_subdirectory(ucx)
add_subdirectory(docs)
add_subdirectory(compat)
if(BELAY_BUILD_COMMAND AND BELAY_BUILD_EXAMPLES)
    add_subdirectory(command)
endif()
if(BELAY_INSTALL)
    add_subdirectory(packaging)
endif()
if(BELAY_BUILD_FUZZERS)
    add_subdirectory(fuzz)
endif()
