add_library(belay_file_faults MODULE file_faults.cpp)
belay_configure_target(belay_file_faults)
target_link_libraries(belay_file_faults PRIVATE ${CMAKE_DL_LIBS})

# It is not linked with the library, since the command has loaded that.
add_library(belay_sabotage MODULE sabotage.cpp)
belay_configure_target(belay_sabotage)
target_include_directories(belay_sabotage PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(belay_sabotage PRIVATE ${CMAKE_DL_LIBS})

add_executable(belay_odd_client odd_client.cpp)
belay_configure_target(belay_odd_client)
target_link_libraries(belay_odd_client PRIVATE belay::belay)

set(environment
    "CMAKE=${CMAKE_COMMAND}" "CXX=${CMAKE_CXX_COMPILER}" "CXXFLAGS=${CMAKE_CXX_FLAGS}"
    "CMAKE_GENERATOR=${CMAKE_GENERATOR}" "PKG_CONFIG=${PKG_CONFIG_EXECUTABLE}" "BELAY_VERSION=${PROJECT_VERSION}")

# Makes a test of each test_* function in SUITE.sh, on each of the transports that follow.
function(belay_add_shell_suite suite)
    set(script "${CMAKE_CURRENT_SOURCE_DIR}/${suite}.sh")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${script}")
    file(STRINGS "${script}" cases REGEX "^test_[a-z0-9_]+\\(\\) {$")
    list(TRANSFORM cases REPLACE "^test_([a-z0-9_]+).*" "\\1")
    foreach(transport IN LISTS ARGN)
        foreach(case IN LISTS cases)
            set(name "command.${suite}.${case}/${transport}")
            add_test(NAME ${name} COMMAND "${script}" "${PROJECT_BINARY_DIR}" ${transport}://127.0.0.1 ${case})
            set_tests_properties(${name} PROPERTIES
                LABELS command TIMEOUT 300 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
        endforeach()
    endforeach()
endfunction()

belay_add_shell_suite(examples ${transports})
belay_add_shell_suite(transfer ${transports})
belay_add_shell_suite(perf shm tcp)
belay_add_shell_suite(check shm tcp)
belay_add_shell_suite(check_notices shm tcp)
belay_add_shell_suite(files shm)
belay_add_shell_suite(folders tcp)
belay_add_shell_suite(streams shm)
belay_add_shell_suite(waiting tcp)
belay_add_shell_suite(usage tcp)
belay_add_shell_suite(secret tcp)
belay_add_shell_suite(info tcp)
belay_add_shell_suite(gpu shm)
if(BELAY_BUILD_BENCHMARKS)
    belay_add_shell_suite(bench tcp)
endif()
