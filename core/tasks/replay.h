// Questions with the answers that a model's own library gave, which every load asks again.
#ifndef LENGTHWISE_CORE_TASKS_REPLAY_H_
#define LENGTHWISE_CORE_TASKS_REPLAY_H_

#include <filesystem>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "core/tasks/pipeline.h"

namespace lengthwise {

// model.yaml's values by their paths, such as "text.prompts.query".
using SettingsByPath = std::map<std::string, std::string>;

// Runs items through the module, for all its outputs.
using RunItems = absl::FunctionRef<absl::StatusOr<ItemOutputs>(Items items)>;

// answers.jsonl. Its first line has the settings that it was recorded with, and each other line one
// question, of which only the input is required:
//
//   {"settings": {"text.max_tokens": "256", ...}}
//   {"texts": [["a"], ["query", "passage"]], "parameters": {"input_type": "query"},
//    "input_ids": [[101, ...], ...], "token_type_ids": [...], "answers": [...], "within": 1e-4}
//
// `inputs` may stand for `texts`, `"compare": true` asks for that in place of the model's own task,
// and `"refused": true` expects a refusal. With no `answers`, the module does not run. A list of
// labels or of tokens may leave out those that rounding could change.
struct RecordedAnswers {
  // FailedPrecondition if an answer is another now. The error names the settings that have changed,
  // and the command that records the answers again. DataLoss if the file is damaged.
  absl::Status Replay(const TaskPipeline& pipeline, const Signature& signature, RunItems run) const;

  // The file's text, with today's settings and answers.
  absl::StatusOr<std::string> Record(const TaskPipeline& pipeline, const Signature& signature,
                                     RunItems run) const;

  std::filesystem::path file;
  SettingsByPath settings;  // As they are now.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TASKS_REPLAY_H_
