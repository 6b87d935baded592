// lengthwise-client. Exits with 0 on success, 1 on failure and 2 if it cannot parse its arguments.
#include <unistd.h>

#include <chrono>
#include <iostream>
#include <optional>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"

#include "client/commands.h"

namespace lengthwise::client {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

void AddDuration(CLI::App& command, const std::string& name,
                 std::optional<std::chrono::nanoseconds>& target, const std::string& help) {
  const auto read = [name, &target](const std::string& text) {
    const absl::StatusOr<std::chrono::nanoseconds> duration = ParseDuration(text);
    if (!duration.ok()) throw CLI::ValidationError(name, std::string(duration.status().message()));
    target = *duration;
  };
  command.add_option_function<std::string>(name, read, help)->type_name("TIME");
}

void AddTlsFile(CLI::App& command, const std::string& name, std::optional<TlsOptions>& tls,
                std::string TlsOptions::* file, const std::string& help) {
  const auto set = [&tls, file](const std::string& path) {
    if (!tls) tls.emplace();
    (*tls).*file = path;
  };
  command.add_option_function<std::string>(name, set, help)->type_name("FILE");
}

void AddConnectionFlags(CLI::App& command, ClientOptions& options) {
  command.add_option("--address", options.address, "The server's, or several between commas")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  const auto encrypt = [&options] { options.tls = options.tls.value_or(TlsOptions()); };
  command.add_flag_callback("--tls", encrypt, "Encrypt; each --tls-* flag implies it");
  AddTlsFile(command, "--tls-ca", options.tls, &TlsOptions::ca_file,
             "The authorities to trust; by default, the public ones");
  AddTlsFile(command, "--tls-cert", options.tls, &TlsOptions::cert_file,
             "This client's certificate, for mutual TLS");
  AddTlsFile(command, "--tls-key", options.tls, &TlsOptions::key_file, "Its private key");
  command.add_option("--token-file", options.token_file, "Holds a bearer token to send")
      ->type_name("FILE");
}

void AddRequestFlags(CLI::App& command, RequestFlags& flags) {
  command.add_option("--model", flags.model, "Needed if the server has several")->type_name("NAME");
  command.add_option("--model-version", flags.version, "By default, the highest that is ready");
  command.add_option("--output", flags.outputs, "An output to ask for; by default, all")
      ->type_name("NAME")
      ->allow_extra_args(false);
  AddDuration(command, "--timeout", flags.timeout, "Each request's deadline, such as 250ms");
  command.add_option("--priority", flags.priority, "From 1, the most urgent, to 7; by default 4")
      ->check(CLI::PositiveNumber.description(""));
  command.add_option("--prompt-name", flags.prompt_name, "One of the model's prompts, for text")
      ->type_name("NAME");
  command.add_flag("!--no-truncate", flags.truncate, "Refuse a text that is too long");
  command.add_option("--dimensions", flags.dimensions, "Cut an embedding to its first N")
      ->type_name("N");
  command.add_flag("--answer", flags.answer,
                   "Ask for the task's answer, such as labels or entities");
  const auto add = [&flags](const std::string& text) {
    const absl::Status added = AddParameter(text, flags);
    if (!added.ok()) throw CLI::ValidationError(std::string(added.message()));
  };
  command.add_option_function<std::string>("--parameter", add, "Any other, as in top_k=3")
      ->type_name("NAME=VALUE")
      ->trigger_on_parse();
}

CLI::App* AddInfer(CLI::App& app, InferFlags& flags) {
  CLI::App* infer = app.add_subcommand("infer", "Send one request and print the reply, in JSON");
  AddRequestFlags(*infer, flags.request);
  CLI::Option* file = infer->add_option("file", flags.file, "The request; by default, stdin");
  CLI::Option* data = infer->add_option("--data", flags.data,
                                        R"(The request itself: {"input_ids":[101,2023,102]})");
  data->type_name("JSON")->excludes(file->type_name("FILE"));
  CLI::Option* text = infer->add_option("--text", flags.text, "Or a text")->excludes(file, data);
  infer->add_option("--text-pair", flags.text_pair, "The second text of a pair")->needs(text);
  return infer;
}

CLI::App* AddBench(CLI::App& app, BenchFlags& flags, ClientOptions& options) {
  CLI::App* bench = app.add_subcommand("bench", "Measure throughput and latency under load");
  AddRequestFlags(*bench, flags.request);
  CLI::Option* workload =
      bench->add_option("--workload", flags.workload, "Lengths to send: text, skewed or uniform");
  bench->add_option("--requests", flags.requests_file, "Send these instead, one per line")
      ->type_name("FILE")
      ->excludes(workload->capture_default_str());
  CLI::Option* concurrency =
      bench->add_option("--concurrency", flags.concurrency, "Closed loop: requests in flight");
  bench->add_option("--rate", flags.rate, "Open loop: Poisson arrivals per second")
      ->excludes(concurrency->capture_default_str());
  bench->add_option("--count", flags.count, "Stop after this many; by default 1000, or the file");
  AddDuration(*bench, "--duration", flags.duration, "Stop sending after this long, such as 10s");
  bench->add_option("--warmup", flags.warmup, "Requests to send before the timing starts");
  bench->add_option("--seed", flags.seed, "Fixes the requests and their arrival times")
      ->capture_default_str();
  bench->add_option("--connections", options.connections, "Connections to each address")
      ->capture_default_str();
  bench->add_option("--save-requests", flags.save_requests, "Write the requests, one per line")
      ->type_name("FILE");
  bench->add_option("--save-replies", flags.save_replies, "Write the outputs, one reply per line")
      ->type_name("FILE")
      ->excludes("--answer");
  bench->add_flag("--json", flags.json, "Print the figures as one JSON object");
  return bench;
}

int Conclude(absl::Status status) {
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
  if (status.ok()) return 0;
  std::cerr << "lengthwise-client: " << absl::StatusCodeToString(status.code()) << ": "
            << status.message() << '\n';
  return kExitFailure;
}

int Main(int argc, char** argv) {
  ClientOptions options;
  InferFlags infer_flags;
  BenchFlags bench_flags;
  CLI::App app("Calls a Lengthwise server.", "lengthwise-client");
  app.set_version_flag("--version", "lengthwise-client " LENGTHWISE_VERSION);
  app.require_subcommand(0, 1);
  CLI::App* infer = AddInfer(app, infer_flags);
  CLI::App* bench = AddBench(app, bench_flags, options);
  CLI::App* status = app.add_subcommand("status", "Show health and models; fails unless ready");
  for (CLI::App* command : {&app, infer, bench, status}) AddConnectionFlags(*command, options);
  for (CLI::App* command : {infer, status}) {
    command
        ->add_option("--retries", options.retries, "Further rounds of the addresses on UNAVAILABLE")
        ->capture_default_str();
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }

  if (status->parsed()) return Conclude(RunStatus(options, std::cout));
  if (bench->parsed()) return Conclude(RunBench(options, bench_flags, std::cout));
  if (!infer->parsed()) {
    std::cerr << app.help();
    return kExitUsage;
  }
  if (!infer_flags.data && !infer_flags.text && infer->count("file") == 0 &&
      isatty(STDIN_FILENO) != 0) {
    std::cerr << "Give the request as a FILE, with --data or --text, or through a pipe.\n";
    return kExitUsage;
  }
  return Conclude(RunInfer(options, infer_flags, std::cout, std::cerr));
}

}  // namespace
}  // namespace lengthwise::client

int main(int argc, char** argv) { return lengthwise::client::Main(argc, argv); }
