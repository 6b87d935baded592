// The subcommands of `lengthwise`. Each returns once its work is done.
#ifndef LENGTHWISE_SERVER_CLI_COMMANDS_H_
#define LENGTHWISE_SERVER_CLI_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "config/settings.h"

namespace lengthwise {

// `model` itself, unless it names a Hugging Face model or a folder that holds one. That is exported
// into the user's cache, once.
absl::StatusOr<std::string> FolderFor(const std::string& model, const DeviceChoice& device);

// An error unless every model's batched answers agree with its lone ones.
absl::Status CheckModels(const std::string& directory, const Settings& settings);

// Writes answers.jsonl again, with what each model answers as its folder is now.
absl::Status RecordAnswers(const std::string& directory, const Settings& settings);

struct RunFlags {
  std::string file;
  std::string output;                      // Empty: standard output.
  std::vector<std::string> keep;           // Keys to copy from each line to its result.
  std::vector<std::string> only;           // The outputs to write. Empty means all.
  std::optional<std::string> text_column;  // The key or column that holds the text.
  std::optional<std::string> pair_column;
  bool resume = false;
  std::optional<std::string> prompt_name;
  bool truncate = true;
  std::optional<uint64_t> dimensions;
  bool answer = false;                  // The task's, in place of the outputs.
  std::vector<std::string> parameters;  // Each is NAME=VALUE.
};

// One result or error record for each line, in order. An error if any line failed.
absl::Status RunFile(const std::string& directory, const RunFlags& flags, const Settings& settings);

struct ThresholdsFlags {
  std::string file;
  int64_t count = 0;
  std::string cost = "linear";
  bool json = false;
};

absl::Status PrintThresholds(const ThresholdsFlags& flags);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_COMMANDS_H_
