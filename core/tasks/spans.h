// Extractive question answering, as the pipeline of transformers 4 does it.
#ifndef LENGTHWISE_CORE_TASKS_SPANS_H_
#define LENGTHWISE_CORE_TASKS_SPANS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "core/text/preprocessor.h"
#include "core/text/unicode.h"

namespace lengthwise {

// The pipeline's own names and defaults. Lengths are in tokens.
struct AnswerOptions {
  size_t top_k = 1;
  size_t max_answer_len = 15;
  std::optional<size_t> max_seq_len;  // Of a window: 384, or the model's limit if that is less.
  std::optional<size_t> doc_stride;   // What windows share: 128, or half of one if that is less.
  bool align_to_words = true;
  bool handle_impossible_answer = false;  // Whether the empty answer competes.
};

// The question with each window of the context, in the model's template.
absl::StatusOr<std::vector<Tokens>> AskInWindows(const Preprocessor& preprocessor,
                                                 std::string_view question,
                                                 std::string_view context,
                                                 const AnswerOptions& options);

struct AnswerSpan {
  double score = 0;
  Span span;
  std::string_view text;
};

// Gathers the answers of each window. Those that read alike add their scores. Borrows `context`.
// InvalidArgument means that the spans are so long that the search or its result would be too
// large.
class AnswerFinder {
 public:
  AnswerFinder(std::string_view context, const AnswerOptions& options, bool context_first);

  // There is a logit of each kind for each token.
  absl::Status Add(TokenRange window, std::vector<float> start_logits,
                   std::vector<float> end_logits);

  // At most `top_k`, best first.
  absl::StatusOr<std::vector<AnswerSpan>> Best() &&;

 private:
  void Add(Span span, double score);

  CharIndex context_;
  std::string lower_;                   // The context in lower case,
  std::vector<uint32_t> lower_starts_;  // and where each of its characters went.
  size_t compared_bytes_ = 0;
  AnswerOptions options_;
  bool context_first_;
  std::vector<AnswerSpan> answers_;
  absl::flat_hash_map<std::string_view, size_t> by_text_;  // In `lower_`.
  double empty_score_ = 1;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TASKS_SPANS_H_
