# <belay/ucx.hpp> over TCP on loopback: against itself, a plain C peer, and UCX's own example.
if(NOT TARGET belay_ucx)
    return()
endif()
enable_language(C)
pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx)

# The peers stand for other people's programs, so they are not under test.
function(belay_add_ucx_peer target)
    add_executable(${target} ${ARGN})
    belay_configure_target(${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
    target_compile_options(${target} PRIVATE -fno-sanitize=all)
    target_link_options(${target} PRIVATE -fno-sanitize=all)
    target_link_libraries(${target} PRIVATE PkgConfig::ucx)
    add_dependencies(belay_ucx_tests ${target})
    string(TOUPPER ${target} macro)
    target_compile_definitions(belay_ucx_tests PRIVATE ${macro}="$<TARGET_FILE:${target}>")
endfunction()

add_executable(belay_ucx_tests
    active_message_test.cpp
    connect_test.cpp
    memory_test.cpp
    program_test.cpp
    rig.cpp
    stream_test.cpp
    tag_test.cpp)
target_link_libraries(belay_ucx_tests PRIVATE belay_test_support belay::belay GTest::gtest_main)
belay_configure_target(belay_ucx_tests)
belay_add_ucx_peer(plain_ucp_peer plain_peer.c)

find_file(BELAY_UCP_CLIENT_SERVER ucp_client_server.c NO_DEFAULT_PATH
    PATHS ${ucx_PREFIX}/share/ucx/examples ${ucx_PREFIX}/share/doc/libucx-dev/examples
    DOC "The source of UCX's example")
if(BELAY_UCP_CLIENT_SERVER AND BELAY_BUILD_EXAMPLES)
    belay_add_ucx_peer(ucp_client_server ${BELAY_UCP_CLIENT_SERVER} line_buffered.c)
    target_compile_options(ucp_client_server PRIVATE -w)
    set_target_properties(ucp_client_server PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # so that it is not linted
    add_dependencies(belay_ucx_tests example_ucx_peer)
    target_compile_definitions(belay_ucx_tests PRIVATE UCX_PEER="$<TARGET_FILE:example_ucx_peer>")
endif()

add_test(NAME ucx COMMAND belay_ucx_tests --gtest_brief=1)
set_tests_properties(ucx PROPERTIES LABELS unit TIMEOUT 300)
