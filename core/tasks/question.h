// What a caller asks of a model, whichever door it comes through.
#ifndef LENGTHWISE_CORE_TASKS_QUESTION_H_
#define LENGTHWISE_CORE_TASKS_QUESTION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json_fwd.hpp"

#include "core/base/status.h"
#include "core/tasks/entities.h"
#include "core/tasks/scores.h"
#include "core/tasks/spans.h"
#include "core/text/preprocessor.h"

namespace lengthwise {

enum class Task : uint8_t {
  kEmbed,
  kCompare,  // The first text's embedding with each other's.
  kEmbedTokens,
  kEmbedSparse,
  kClassify,
  kRerank,
  kTag,
  kAnswer,  // A question, from its context.
};

// Every parameter that can change an answer. parameters.cc has the table of their names.
struct Parameters {
  // InvalidArgument if there is no such parameter, or `value` does not suit it.
  absl::Status Set(std::string_view name, const nlohmann::json& value);

  // InvalidArgument, naming it, if one has been set that would have no effect. `task` is the
  // model's own, if any, where only its outputs are asked for.
  absl::Status CheckApply(std::optional<Task> task, bool for_answer, bool for_text) const;

  TextOptions text;
  std::optional<uint64_t> dimensions;  // An embedding is cut to its first so many.
  std::optional<bool> normalize;       // Unset: if the model compares by cosine.
  std::optional<Activation> activation;
  // Whether a reranker that its library leaves unbounded is to score from 0 to 1.
  bool bounded_scores = false;
  std::optional<size_t> top_k;
  Aggregation aggregation = Aggregation::kSimple;
  std::optional<size_t> stride;                           // The tokens that windows share.
  std::optional<std::vector<std::string>> ignore_labels;  // Unset: "O".
  AnswerOptions answer;
  std::optional<uint64_t> sample_rate;
  std::optional<int> priority;  // It changes only when the answer comes.

  uint64_t given = 0;  // A bit for each line of the table.
};

using Ids = std::vector<int32_t>;

// It borrows its texts. With neither texts nor ids, the items were sent as tensors.
struct Question {
  // The question for some of its texts or ids. Those of kCompare count from the second text, and
  // get the first before them.
  Question Slice(Interval part) const;

  // An error names the text at `index`, unless that is all that was sent.
  template <typename T>
  absl::StatusOr<T> About(size_t index, absl::StatusOr<T> result) const {
    if (result.ok() || (texts.size() == 1 && !parameters.text.first)) return result;
    return lengthwise::About(absl::StrCat("text ", parameters.text.first.value_or(0) + index),
                             result.status());
  }

  Task task = Task::kEmbed;
  std::vector<Text> texts;  // For kRerank and kAnswer, pairs with the query first.
  std::vector<Ids> ids;     // With the template's.
  Parameters parameters;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TASKS_QUESTION_H_
