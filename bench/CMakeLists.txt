add_executable(belay_limits probes/limits.cpp)
belay_configure_target(belay_limits)
target_link_libraries(belay_limits PRIVATE fmt::fmt)

add_executable(belay_scenarios probes/peer.cpp probes/scenarios.cpp)
belay_configure_target(belay_scenarios)
target_link_libraries(belay_scenarios PRIVATE belay::belay fmt::fmt)

add_executable(belay_gpu_bench probes/gpu.cpp)
belay_configure_target(belay_gpu_bench)
target_link_libraries(belay_gpu_bench PRIVATE belay::belay fmt::fmt ${CMAKE_DL_LIBS})

# All that bench/run needs.
add_custom_target(belay_bench)
add_dependencies(belay_bench belay_command belay_limits belay_scenarios)

pkg_check_modules(bench_ucx IMPORTED_TARGET ucx>=1.13)
if(bench_ucx_FOUND)
    file(GLOB duel CONFIGURE_DEPENDS probes/duel/*.cpp)
    add_executable(belay_duel ${duel})
    belay_configure_target(belay_duel)
    belay_compile_in_batches(belay_duel)
    target_link_libraries(belay_duel PRIVATE belay::belay fmt::fmt PkgConfig::bench_ucx)
    add_dependencies(belay_bench belay_duel)
endif()

# For bench/count-verbs.
pkg_check_modules(bench_verbs IMPORTED_TARGET libibverbs)
find_path(BELAY_VALGRIND_INCLUDE_DIR valgrind/callgrind.h)
if(bench_verbs_FOUND AND BELAY_VALGRIND_INCLUDE_DIR)
    add_executable(belay_verbs_cost probes/raw_verbs.cpp probes/verbs_cost.cpp)
    belay_configure_target(belay_verbs_cost)
    target_include_directories(belay_verbs_cost SYSTEM PRIVATE ${BELAY_VALGRIND_INCLUDE_DIR})
    target_link_libraries(belay_verbs_cost PRIVATE belay::belay fmt::fmt PkgConfig::bench_verbs ${CMAKE_DL_LIBS})
endif()
