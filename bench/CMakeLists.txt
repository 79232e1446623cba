find_package(fmt REQUIRED)

add_executable(belay_limits probes/limits.cpp)
belay_configure_target(belay_limits)
target_link_libraries(belay_limits PRIVATE fmt::fmt)

add_executable(belay_scenarios probes/peer.cpp probes/scenarios.cpp)
belay_configure_target(belay_scenarios)
target_link_libraries(belay_scenarios PRIVATE belay::belay fmt::fmt)

# All that bench/run needs.
add_custom_target(belay_bench)
add_dependencies(belay_bench belay_command belay_limits belay_scenarios)
