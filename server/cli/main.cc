// lengthwise. Exits with 0 on success, 1 on failure and 2 if it cannot parse its arguments.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/log/initialize.h"
#include "absl/status/status_macros.h"
#include "spdlog/spdlog.h"

#include "config/settings.h"
#include "core/base/catching.h"
#include "core/base/resources.h"
#include "core/model/loading/loader.h"
#include "core/runtime/graph/room.h"
#include "server/cli/commands.h"
#include "server/cli/logging.h"
#include "server/cli/process.h"
#include "server/server.h"

namespace lengthwise {
namespace {

constexpr int kExitUsage = 2;

struct Arguments {
  std::string directory;
  SettingSources sources;
  RunFlags run;
  ThresholdsFlags thresholds;
  std::vector<std::string> further;  // Values that follow an option's first, as in --keep a b.
  bool markdown = false;
};

TextByName Environment() {
  TextByName variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

CLI::App* AddModelCommand(CLI::App& app, const std::string& name, const std::string& help,
                          Arguments& arguments) {
  CLI::App* command = app.add_subcommand(name, help);
  command
      ->add_option("dir", arguments.directory,
                   "A model folder, a folder of them, or a Hugging Face model")
      ->required()
      ->type_name("DIR");
  command
      ->add_option("--config", arguments.sources.file, "A server.yaml; see `lengthwise settings`")
      ->type_name("FILE");
  for (const Setting& setting : AllSettings()) {
    if (setting.serve_only && name != "serve") continue;
    command
        ->add_option(setting.Flag(), arguments.sources.flags[std::string(setting.key)],
                     std::string(setting.help))
        ->type_name(std::string(setting.form))
        ->default_str(std::string(setting.default_value))
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }
  return command;
}

void AddRunCommand(CLI::App& app, Arguments& arguments) {
  CLI::App* run =
      AddModelCommand(app, "run", "Run a file through a model, with no server", arguments);
  run->add_option("file", arguments.run.file,
                  "JSON Lines or a table: .jsonl, .csv or .tsv, each also as .gz, or .parquet; "
                  "- for JSON Lines on standard input")
      ->required()
      ->type_name("FILE");
  run->add_option("-o,--output", arguments.run.output,
                  "Where results go: .jsonl, .npy or .parquet; by default, standard output")
      ->type_name("FILE");
  run->add_option("further", arguments.further)->group("");
  run->add_option("--text-column", arguments.run.text_column,
                  "The key or column that holds the text; by default, text")
      ->type_name("KEY");
  run->add_option("--pair-column", arguments.run.pair_column,
                  "The one that holds a pair's second text; by default, text_pair")
      ->type_name("KEY");
  run->add_option("--keep", arguments.run.keep,
                  "Keys or columns to copy from each item to its result, as id always is")
      ->type_name("KEY")
      ->allow_extra_args(false);
  run->add_option("--only", arguments.run.only, "An output to write; by default, all")
      ->type_name("NAME")
      ->allow_extra_args(false);
  run->add_flag("--answer", arguments.run.answer,
                "Write the task's answer, such as labels or entities, in place of the outputs");
  run->add_option("--parameter", arguments.run.parameters,
                  "One that a request may have, as in top_k=3")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  run->add_flag("--resume", arguments.run.resume, "Go on where the same command was interrupted")
      ->needs("--output");
  run->add_option("--prompt-name", arguments.run.prompt_name,
                  "One of the model's prompts, for text")
      ->type_name("NAME");
  run->add_flag("!--no-truncate", arguments.run.truncate, "Fail a text that is too long");
  run->add_option("--dimensions", arguments.run.dimensions, "Cut an embedding to its first N")
      ->type_name("N");
}

// Gives each further value to the list that it follows. If the lists took such values themselves,
// they would also take a FILE that comes after them.
void PlaceFurtherValues(const CLI::App& run, Arguments& arguments) {
  const std::map<std::string, std::vector<std::string>*> lists = {
      {"--keep", &arguments.run.keep},
      {"--only", &arguments.run.only},
      {"--parameter", &arguments.run.parameters}};
  auto list = lists.end();
  size_t placed = 0;
  for (const CLI::Option* option : run.parse_order()) {
    if (option != run.get_option("further")) {
      list = lists.find(option->get_name());
    } else if (list == lists.end()) {
      throw CLI::ExtrasError(run.get_name(), std::vector{arguments.further.at(placed)});
    } else {
      list->second->push_back(arguments.further.at(placed++));
    }
  }
}

void AddCommands(CLI::App& app, Arguments& arguments) {
  AddModelCommand(app, "serve", "Serve models over gRPC and HTTP", arguments);
  AddModelCommand(app, "check", "Compare batched answers with lone ones", arguments);
  AddModelCommand(app, "record", "Record a folder's answers again, after an edit of model.yaml",
                  arguments);
  AddRunCommand(app, arguments);

  CLI::App* thresholds =
      app.add_subcommand("thresholds", "Find the best bucket edges for a file of lengths");
  thresholds
      ->add_option("file", arguments.thresholds.file,
                   "One length on each line; - for standard input")
      ->required()
      ->type_name("FILE");
  thresholds
      ->add_option("-k", arguments.thresholds.count, "How many edges; they make K + 1 buckets")
      ->required()
      ->type_name("K");
  thresholds
      ->add_option("--cost", arguments.thresholds.cost,
                   "How cost grows with length: linear or quadratic")
      ->capture_default_str();
  thresholds->add_flag("--json", arguments.thresholds.json,
                       R"(Print {"thresholds": [...], "cost": N})");

  app.add_subcommand("settings", "Print a server.yaml with every setting at its default")
      ->add_flag("--markdown", arguments.markdown, "As a table instead");
}

int Conclude(const absl::Status& outcome) {
  if (outcome.ok()) return EXIT_SUCCESS;
  LogFailure(outcome.message());
  return EXIT_FAILURE;
}

absl::Status RunCommand(const std::string& command, Arguments& arguments) {
  if (command == "thresholds") return PrintThresholds(arguments.thresholds);
  if (command == "settings") {
    std::cout << (arguments.markdown ? SettingsAsMarkdown() : SettingsAsYaml());
    return absl::OkStatus();
  }
  arguments.sources.variables = Environment();
  ABSL_ASSIGN_OR_RETURN(const Settings settings, ResolveSettings(arguments.sources));
  if (command != "record") {
    ABSL_ASSIGN_OR_RETURN(arguments.directory,
                          FolderFor(arguments.directory, settings.runtime.device));
  }
  if (command == "serve") NeverWaitForTheLog();
  StartLogging(settings);
  for (const std::string& message : StrayVariables(arguments.sources.variables))
    spdlog::warn("{}", message);
  if (command == "serve") {
    return Serve(arguments.directory, settings,
                 {.loader = LoadModel,
                  .dropped_log_lines = DroppedLogLines,
                  .log_from_signal = LogFailureFromSignal,
                  .exit_now = [](const absl::Status& outcome) { std::_Exit(Conclude(outcome)); }});
  }
  if (command == "check") return CheckModels(arguments.directory, settings);
  if (command == "record") return RecordAnswers(arguments.directory, settings);
  return RunFile(arguments.directory, arguments.run, settings);
}

int Main(int argc, char** argv) {
  // Before any thread can read the environment.
  setenv("AOTI_RUNTIME_CHECK_INPUTS", "1", /*replace=*/0);
  // Finer than LimitSpinning can set it. It covers the gap between two regions of one batch.
  setenv("KMP_BLOCKTIME", "300us", /*replace=*/0);
  // Convolutions keep about 128 KiB for each shape that they have seen. They get a 32nd of the
  // memory.
  const std::string shapes = std::to_string(std::clamp<int64_t>(UsableMemory() >> 22, 128, 1024));
  for (const char* cache : {"ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"})
    setenv(cache, shapes.c_str(), /*replace=*/0);
  absl::InitializeLog();

  Arguments arguments;
  CLI::App app("Batches inputs of varying length through PyTorch models.", "lengthwise");
  app.set_version_flag("--version", "lengthwise " LENGTHWISE_VERSION);
  app.require_subcommand(0, 1);
  AddCommands(app, arguments);
  try {
    app.parse(argc, argv);
    PlaceFurtherValues(*app.get_subcommand("run"), arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kExitUsage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kExitUsage;
  }
  const std::string command = app.get_subcommands().front()->get_name();
  if (command != "serve") LetHangupIn();
  absl::Status status = Catching([&] { return RunCommand(command, arguments); });
  // A server has no results there, only what its models print.
  if (!std::cout.flush() && command != "serve") {
    status.Update(absl::DataLossError("cannot write to standard output"));
  }
  return Conclude(status);
}

}  // namespace
}  // namespace lengthwise

int main(int argc, char** argv) {
  lengthwise::graph::InstallCheckingAllocator();
  return lengthwise::Main(argc, argv);
}
