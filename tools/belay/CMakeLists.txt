find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)

add_executable(belay_command
    check.cpp
    command_line.cpp
    info.cpp
    main.cpp
    perf.cpp
    receive.cpp
    send.cpp
    check/cancelling.cpp
    check/catalogue.cpp
    check/client.cpp
    check/contents.cpp
    check/data.cpp
    check/failure.cpp
    check/leases.cpp
    check/protocol.cpp
    check/server.cpp
    check/side.cpp
    check/speed.cpp
    files/directory.cpp
    files/file_writer.cpp
    files/input_file.cpp
    files/names.cpp
    files/output_file.cpp
    files/standard_streams.cpp
    folder/format.cpp
    folder/input_folder.cpp
    folder/merge.cpp
    folder/output_folder.cpp
    folder/sync_batch.cpp
    folder/unpacker.cpp
    folder/walk.cpp
    info/json.cpp
    info/text.cpp
    perf/allocations.cpp
    perf/cpus.cpp
    perf/json_report.cpp
    perf/measure.cpp
    perf/peer_process.cpp
    perf/peer_protocol.cpp
    perf/stopwatch.cpp
    perf/table_report.cpp
    perf/workload.cpp
    support/blocking_call.cpp
    support/console.cpp
    support/failure.cpp
    support/interrupt.cpp
    support/listening.cpp
    support/secret.cpp
    support/standard_descriptors.cpp
    support/units.cpp
    support/verbs_options.cpp
    transfer/destination.cpp
    transfer/lobby.cpp
    transfer/peer.cpp
    transfer/progress_bar.cpp
    transfer/protocol.cpp
    transfer/run.cpp)
belay_configure_target(belay_command)
set_target_properties(belay_command PROPERTIES OUTPUT_NAME belay)
target_include_directories(belay_command PRIVATE .)
target_link_libraries(belay_command PRIVATE
    belay::belay CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash Threads::Threads)
