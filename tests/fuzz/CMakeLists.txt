if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    message(FATAL_ERROR "BELAY_BUILD_FUZZERS needs Clang, for libFuzzer")
endif()
# Ordinary programs still link: the sanitizers' runtime has hooks for this that do nothing.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=[a-z,]*address")
    message(FATAL_ERROR "BELAY_BUILD_FUZZERS needs -fsanitize=address in CMAKE_CXX_FLAGS")
endif()
target_compile_options(belay_objects PRIVATE -fsanitize=fuzzer-no-link)

function(belay_add_internal_program target)
    add_executable(${target} ${ARGN})
    belay_configure_target(${target})
    target_include_directories(${target} PRIVATE .)
    target_link_libraries(${target} PRIVATE belay_objects)
endfunction()

# The test is the first `runs` inputs of a fixed seed. Only the library's code guides the search.
function(belay_add_fuzzer name runs)
    belay_add_internal_program(belay_fuzz_${name} entry.cpp ${ARGN})
    target_link_options(belay_fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_test(NAME fuzz.${name} COMMAND belay_fuzz_${name} -seed=1 -runs=${runs})
    set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz TIMEOUT 300)
endfunction()

belay_add_fuzzer(handshake 10000 handshake/fuzzer.cpp handshake/network.cpp)
belay_add_fuzzer(frames 30000 frames/fuzzer.cpp frames/ring.cpp frames/stream.cpp)
belay_add_fuzzer(connection 3000
    connection/fake_link.cpp
    connection/fuzzer.cpp
    connection/ledger.cpp
    connection/mutator.cpp
    connection/peer.cpp
    connection/seeds.cpp
    connection/user.cpp)
# The parsers of rings and slots are in headers.
target_compile_options(belay_fuzz_frames PRIVATE -fsanitize=fuzzer-no-link)

if(BELAY_BUILD_COMMAND)
    set(command ${PROJECT_SOURCE_DIR}/tools/belay)
    set(unpacking
        files/directory files/file_writer files/names
        folder/format folder/merge folder/output_folder folder/sync_batch folder/unpacker
        support/console support/failure support/interrupt support/units)
    list(TRANSFORM unpacking REPLACE .+ ${command}/\\0.cpp)
    belay_add_fuzzer(folder 2000 folder/fuzzer.cpp folder/picture.cpp ${unpacking})
    find_package(fmt REQUIRED)
    target_link_libraries(belay_fuzz_folder PRIVATE fmt::fmt)
    target_include_directories(belay_fuzz_folder PRIVATE ${command})
    target_compile_options(belay_fuzz_folder PRIVATE -fsanitize=fuzzer-no-link)
endif()

belay_add_internal_program(belay_growth growth_test.cpp connection/fake_link.cpp connection/ledger.cpp)
target_link_libraries(belay_growth PRIVATE GTest::gtest_main)
gtest_discover_tests(belay_growth DISCOVERY_MODE PRE_TEST PROPERTIES LABELS fuzz TIMEOUT 120)
