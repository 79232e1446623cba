# README.md says what these tests hold. `./dev test-compat` builds the target belay_compat and runs them.
set(frozen ${CMAKE_CURRENT_SOURCE_DIR}/0.1)
add_custom_target(belay_compat)

# Frozen sources are not held to today's warnings, and the linter must not find them.
function(belay_add_frozen_program name)
    add_executable(compat_${name} ${ARGN})
    target_compile_options(compat_${name} PRIVATE -O0 -g1)
    set_target_properties(compat_${name} PROPERTIES
        OUTPUT_NAME ${name}
        RUNTIME_OUTPUT_DIRECTORY bin
        EXPORT_COMPILE_COMMANDS OFF
        CXX_EXTENSIONS OFF)
    add_dependencies(belay_compat compat_${name})
endfunction()

function(belay_add_frozen_user name)
    belay_add_frozen_program(${ARGV})
    target_link_libraries(compat_${name} PRIVATE belay::belay Threads::Threads)
endfunction()

function(belay_add_compat_test name)
    add_test(NAME compat.${name} COMMAND ${ARGN} WORKING_DIRECTORY ${frozen})
    set_tests_properties(compat.${name} PROPERTIES LABELS compat TIMEOUT 300 SKIP_RETURN_CODE 77)
endfunction()

belay_add_compat_test(checksums ${CMAKE_CURRENT_SOURCE_DIR}/check-frozen ${frozen})

# ---- Programs written against 0.1

# core.cpp is first, so that even in a unity build it sees no header but <belay/belay.hpp>.
belay_add_frozen_user(api
    0.1/api/core.cpp 0.1/api/behaviour.cpp 0.1/api/layers.cpp 0.1/api/verbs.cpp 0.1/api/fabric.cpp 0.1/api/main.cpp)
belay_add_compat_test(api compat_api)

if(BELAY_ASIO_INCLUDE_DIR)
    belay_add_frozen_user(asio 0.1/api/asio.cpp)
    belay_use_asio(compat_asio ${BELAY_ASIO_INCLUDE_DIR} ASIO)
    belay_add_compat_test(asio compat_asio)
endif()
if(BELAY_BOOST_INCLUDE_DIR)
    belay_add_frozen_user(boost_asio 0.1/api/asio.cpp)
    belay_use_asio(compat_boost_asio ${BELAY_BOOST_INCLUDE_DIR} BOOST_ASIO)
    target_compile_definitions(compat_boost_asio PRIVATE BELAY_USE_BOOST_ASIO)
    belay_add_compat_test(boost_asio compat_boost_asio)
endif()

foreach(example IN ITEMS hand_back echo stalled_peer epoll_loop kv_cache blob_server)
    belay_add_frozen_user(${example} 0.1/examples/${example}.cpp)
endforeach()
if(TARGET belay_fabric)
    target_compile_definitions(compat_api PRIVATE HAS_FABRIC_MODULE)
    belay_add_frozen_user(fabric_server 0.1/examples/fabric_server.cpp)
    enable_language(C)
    belay_add_frozen_program(fabric_target 0.1/examples/fabric_target.c)
    target_link_libraries(compat_fabric_target PRIVATE PkgConfig::fabric)
endif()
foreach(transport IN ITEMS shm tcp)
    belay_add_compat_test(examples/${transport} ${frozen}/examples.sh ${PROJECT_BINARY_DIR} ${transport}://127.0.0.1)
endforeach()

if(BELAY_BUILD_COMMAND)
    add_dependencies(belay_compat belay_command)
    belay_add_compat_test(command ${frozen}/command.sh ${PROJECT_BINARY_DIR} tcp://127.0.0.1)
endif()

# ---- Wire version 1, as recorded

belay_add_frozen_user(peer 0.1/peer/main.cpp 0.1/peer/lockstep.cpp 0.1/peer/bulk.cpp)

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
    list(JOIN transports "," transport_names)
    belay_add_compat_test(wire
        ${CMAKE_COMMAND} -E env BELAY_PEER=$<TARGET_FILE:compat_peer> BELAY_TEST_TRANSPORTS=${transport_names}
        ${Python3_EXECUTABLE} -B -m unittest discover --start-directory ${CMAKE_CURRENT_SOURCE_DIR}/wire)
else()
    message(STATUS "Python was not found, so the wire's transcripts are not tested")
endif()

# ---- The release's binaries. These tests are slow, because the first of them builds the release.

function(belay_add_release_test name)
    belay_add_compat_test(release.${name} ${ARGN})
    set_tests_properties(compat.release.${name} PROPERTIES LABELS "compat;slow" TIMEOUT 900)
    if(NOT name STREQUAL build)
        set_tests_properties(compat.release.${name} PROPERTIES FIXTURES_REQUIRED release)
    endif()
endfunction()

belay_add_release_test(build ${CMAKE_COMMAND} -E env
    "CMAKE=${CMAKE_COMMAND}" "CMAKE_GENERATOR=${CMAKE_GENERATOR}" "CXX=${CMAKE_CXX_COMPILER}"
    "CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}"
    ${CMAKE_CURRENT_SOURCE_DIR}/build-release 6512bc1f9d7d57ceb6b99f05b9771e0c5845c8e7
    ${frozen}/peer ${CMAKE_CURRENT_BINARY_DIR}/0.1)
set_tests_properties(compat.release.build PROPERTIES FIXTURES_SETUP release)

if(BELAY_BUILD_COMMAND)
    foreach(transport IN LISTS transports)
        belay_add_release_test(binaries/${transport}
            ${CMAKE_CURRENT_SOURCE_DIR}/across-versions.sh ${PROJECT_BINARY_DIR} ${transport}://127.0.0.1)
    endforeach()
endif()
