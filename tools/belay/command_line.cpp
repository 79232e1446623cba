#include "command_line.hpp"

#include "support/console.hpp"
#include "support/failure.hpp"
#include "support/units.hpp"
#include "support/verbs_options.hpp"

#include <belay/version.hpp>

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include <sstream>
#include <string>
#include <vector>

namespace belay::cli {
namespace {

constexpr auto overview =
    R"(An ADDRESS is HOST:PORT, which picks the best transport. Put shm://, tcp://, verbs://,
ucx:// or ofi:// in front to insist on one. Port 0 listens on a free port.

To keep strangers out, give both ends the same secret, in the environment's BELAY_SECRET
or with --secret-file. Data is not encrypted.

Every verbs option can be set with --verbs NAME=VALUE, or in the environment as
BELAY_VERBS_NAME. `belay info --json` lists them, with what each takes.

BELAY_LOG=info in the environment tells what the library does, on standard error.

Examples:
  belay receive 0.0.0.0:7471 copy.bin     wait for a file...
  belay send model.bin node2:7471         ...and send it
  belay perf                              measure this machine
  belay check node2:7471                  try the guarantees against `belay check --listen`
  belay info                              what works here, and why not the rest

Exit codes:
  0 success    2 bad usage     4 cannot connect or listen     6 checksum mismatch
  1 other      3 local file    5 the peer failed or is gone   7 a check failed
  128+N signal N)";

constexpr auto send_examples = R"(Examples:
  belay send model.bin node2:7471
  belay send checkpoint/ node2:7471               a folder, with all that it holds
  pg_dump shop | belay send - node2:7471
  belay send model.bin verbs://192.0.2.2:7471     over RDMA, or not at all)";

constexpr auto receive_examples =
    R"(What arrives becomes OUTPUT, or goes inside it under its own name if OUTPUT is a folder.
It appears only once it is complete and verified. Standard output cannot wait for that.

Examples:
  belay receive 0.0.0.0:7471 model.bin
  belay receive 0.0.0.0:7471 .            into this folder
  belay receive 0.0.0.0:7471 - | tar x
  belay receive 127.0.0.1:0 model.bin     on a free port, which it prints)";

constexpr auto perf_examples = R"(Examples:
  belay perf                              against a peer process on another core
  belay perf -t shm -o write -s 4k,1M --json
  belay perf --memory cuda -s 1M,64M      from GPU to GPU
  belay perf --listen 0.0.0.0:7471        on one host...
  belay perf node2:7471 -t verbs,tcp      ...and on another)";

constexpr auto check_examples =
    R"(The report is meant for pasting into a bug. It has addresses, and never the secret.

Examples:
  belay check --listen 0.0.0.0:7471       on one host...
  belay check verbs://node2:7471          ...and on another
  belay check node2:7471 --rule L3,D2 --verbs memory_windows=no)";

constexpr auto info_examples = R"(It makes no connection, and succeeds whatever it finds.

Examples:
  belay info
  belay info --json | jq '.transports[] | select(.usable).name')";

/// An option whose words go through `parse`, so that a mistake is explained in our terms.
template <class T, class Parse>
CLI::Option* add_parsed(CLI::App& app, const std::string& flags, T& value, Parse parse,
                        const std::string& help) {
    const auto store = [&value, parse](const std::string& word) { value = parse(word); };
    return app.add_option_function<std::string>(flags, store, help);
}

/// The same for a list: one with commas, or the option given again.
template <class T, class Parse>
CLI::Option* add_parsed_list(CLI::App& app, const std::string& flags, std::vector<T>& values, Parse parse,
                             const std::string& help) {
    const auto store = [&values, parse](const std::vector<std::string>& words) {
        values.clear();
        for (const std::string& word : words) values.push_back(parse(word));
    };
    return app.add_option_function<std::vector<std::string>>(flags, store, help)
        ->delimiter(',')
        ->allow_extra_args(false);
}

void add_secret_file(CLI::App& app, SecretSource& source) {
    const auto store = [&source](const std::string& path) { source.file = path; };
    app.add_option_function<std::string>("--secret-file", store,
                                         "Holds the secret that both ends share [$BELAY_SECRET]")
        ->type_name("PATH");
}

void add_verbs_options(CLI::App& app) {
    const auto store = [](const std::vector<std::string>& settings) {
        for (const std::string& setting : settings) set_verbs_option(setting);
    };
    app.add_option_function<std::vector<std::string>>(
           "--verbs", store, "Such as traffic_class=106; may be repeated [$BELAY_VERBS_NAME]")
        ->allow_extra_args(false)
        ->type_name("NAME=VALUE");
}

void add_timeout(CLI::App& app, std::optional<Duration>& timeout) {
    add_parsed(app, "--timeout", timeout, parse_duration, "Give up after this long without progress [never]")
        ->type_name("TIME");
}

CLI::App* add_send(CLI::App& belay, SendCommand& command) {
    CLI::App* app =
        belay.add_subcommand("send", "Send a file, a folder or standard input to `belay receive`");
    app->footer(send_examples);
    app->add_option("FILE", command.input, "The file or folder to send, or - for standard input")
        ->type_name("")
        ->required();
    app->add_option("ADDRESS", command.address, "Where the receiver listens")->type_name("")->required();
    add_timeout(*app, command.timeout);
    add_secret_file(*app, command.secret);
    return app;
}

CLI::App* add_receive(CLI::App& belay, ReceiveCommand& command) {
    CLI::App* app = belay.add_subcommand("receive", "Wait for one sender, and store what it sends");
    app->footer(receive_examples);
    app->add_option("ADDRESS", command.address, "Where to listen")->type_name("")->required();
    app->add_option("OUTPUT", command.output, "A file, a folder, or - for standard output")
        ->type_name("")
        ->required();
    app->add_flag("-p,--preserve-permissions", command.preserve_permissions,
                  "Despite the umask, and those of what is replaced");
    add_timeout(*app, command.timeout);
    add_secret_file(*app, command.secret);
    return app;
}

void add_perf(CLI::App& belay, PerfCommand& command) {
    CLI::App* app = belay.add_subcommand("perf", "Measure latency, message rate and bandwidth");
    app->footer(perf_examples);
    CLI::Option* address =
        app->add_option("ADDRESS", command.address, "Of `belay perf --listen`; without it, a local peer")
            ->type_name("");
    CLI::Option* listen = app->add_flag("-l,--listen", command.listen, "Be the peer, at ADDRESS");
    listen->needs(address);

    const auto for_client = [listen](CLI::Option* option, const std::string& value_name) {
        return option->type_name(value_name)->excludes(listen);
    };
    const auto parse_transport = [](const std::string& word) {
        return std::string(name_of(parse_name<Scheme>(word)));
    };
    for_client(add_parsed_list(*app, "-t,--transport", command.transports, parse_transport,
                               "shm, tcp, verbs, ucx, ofi [shm,tcp; with ADDRESS, its choice]"),
               "LIST");
    for_client(add_parsed_list(*app, "-o,--operation", command.verbs, parse_name<Verb>,
                               "send, write, read, fetch-add, compare-exchange [all that the memory has]"),
               "LIST");
    for_client(add_parsed_list(*app, "-s,--size", command.sizes, parse_size,
                               "Such as 512, 4k or 4KiB (4096), 4kB (4000) [8,4k,64k,1M]"),
               "LIST");
    for_client(add_parsed(*app, "-d,--duration", command.method.duration, parse_duration,
                          "Of each measurement [100ms]"),
               "TIME");
    for_client(app->add_option("--in-flight", command.method.in_flight, "For rate and bandwidth [64]")
                   ->check(CLI::Range(1, 65536).description("")),
               "COUNT");
    for_client(add_parsed(*app, "--path", command.method.path, parse_name<Path>,
                          "Of one-sided operations: automatic, checked, native [automatic]"),
               "NAME");
    for_client(add_parsed(*app, "--memory", command.method.memory, parse_name<Memory>,
                          "At both ends: host, or cuda for each one's first GPU [host]"),
               "KIND");
    for_client(app->add_option("--host", command.host, "Where the local peer listens [127.0.0.1]"), "HOST")
        ->excludes(address);
    add_parsed(*app, "--polling", command.polling, parse_name<Polling>, "adaptive, busy, blocking [adaptive]")
        ->type_name("NAME");
    for_client(app->add_flag("--json", command.json, "Print JSON instead of a table"), "");
    add_secret_file(*app, command.secret);
    app->add_option("--secret-descriptor", command.secret.descriptor)
        ->group("");  // hidden: for the local peer
}

CLI::App* add_check(CLI::App& belay, CheckCommand& command) {
    CLI::App* app = belay.add_subcommand("check", "Try the guarantees between two hosts, and print a report");
    app->footer(check_examples);
    app->add_option("ADDRESS", command.address, "Of `belay check --listen`")->type_name("")->required();
    CLI::Option* listen = app->add_flag("-l,--listen", command.listen, "Be the other host, at ADDRESS");
    add_parsed_list(*app, "-r,--rule", command.rules, parse_rule,
                    "Such as C2,L3, or speed for the measurements [all]")
        ->type_name("LIST")
        ->excludes(listen);
    add_parsed(*app, "--path", command.path, parse_name<Path>,
               "Of leases: automatic, checked, native [automatic]")
        ->type_name("NAME")
        ->excludes(listen);
    add_parsed(*app, "--timeout", command.timeout, parse_duration, "For all of the steps together [55s]")
        ->type_name("TIME")
        ->excludes(listen);
    add_secret_file(*app, command.secret);
    return app;
}

CLI::App* add_info(CLI::App& belay, InfoCommand& command) {
    CLI::App* app = belay.add_subcommand("info", "List transports and devices, and why any is unusable");
    app->footer(info_examples);
    app->add_flag("--json", command.json, "Print JSON instead of text");
    return app;
}

/// Keeps each option to one line, without CLI11's lists of what it needs and excludes.
class HelpFormatter final : public CLI::Formatter {
public:
    std::string make_option_opts(const CLI::Option* option) const override {
        return option->get_type_size() == 0 ? "" : " " + option->get_type_name();
    }
};

/// Not by CLI11 itself, which would not notice if standard output failed.
void print_answer(const CLI::App& belay, const CLI::Success& answer) {
    std::ostringstream text;
    belay.exit(answer, text);
    std::string_view lines = text.view();
    if (lines.ends_with('\n')) lines.remove_suffix(1);
    print_line(lines);
}

}  // namespace

std::optional<Command> parse_command_line(int argc, char** argv) {
    CLI::App belay("Moves files and measures links, over RDMA, shared memory or TCP.", "belay");
    belay.formatter(std::make_shared<HelpFormatter>());
    belay.footer(overview);
    belay.set_version_flag("--version", fmt::format("belay {}", version()), "Print the version and exit");
    belay.require_subcommand(0, 1);

    SendCommand send;
    ReceiveCommand receive;
    PerfCommand perf;
    CheckCommand check;
    InfoCommand info;
    const CLI::App* send_app = add_send(belay, send);
    const CLI::App* receive_app = add_receive(belay, receive);
    add_perf(belay, perf);
    const CLI::App* check_app = add_check(belay, check);
    const CLI::App* info_app = add_info(belay, info);
    for (CLI::App* app : belay.get_subcommands({})) add_verbs_options(*app);

    try {
        belay.parse(argc, argv);
        // Checked here, because CLI11 would say this of a misspelt subcommand too, without naming it.
        if (belay.get_subcommands().empty())
            throw CLI::RequiredError("One of check, info, send, receive and perf");
    } catch (const CLI::Success& answered) {
        print_answer(belay, answered);
        return std::nullopt;
    } catch (const CLI::ParseError& error) {
        throw Failure(ExitCode::usage, fmt::format("{} (see --help)", error.what()));
    }
    if (send_app->parsed()) return send;
    if (receive_app->parsed()) return receive;
    if (check_app->parsed()) return check;
    if (info_app->parsed()) return info;
    return perf;
}

}  // namespace belay::cli
