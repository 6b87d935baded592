// From a question to a model's items, and from their outputs to the answer.
#ifndef LENGTHWISE_CORE_TASKS_PIPELINE_H_
#define LENGTHWISE_CORE_TASKS_PIPELINE_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/tasks/answer.h"
#include "core/tasks/description.h"
#include "core/tasks/question.h"

namespace lengthwise {

// For each of some outputs, a tensor for each item, at that item's own lengths.
using ItemOutputs = absl::InlinedVector<absl::InlinedVector<HostTensor, 1>, 1>;

// Some of a request's items, which are prepared, run and finished together.
struct Slice {
  Interval items;
  int64_t work_bytes = 0;  // About what it takes to prepare them, in memory and so in time.
};

using Slices = absl::InlinedVector<Slice, 1>;  // At least one, in order.

// All that a model's library does around the forward pass. Immutable. It borrows the signature.
//
//   pipeline.Prepare(question, items);  ... run the items ...  pipeline.Finish(question, outputs);
class TaskPipeline {
 public:
  // `resize` is needed only if the description has an `image`.
  TaskPipeline(const Signature& signature, Description description, Resize resize = nullptr);

  // The one that `source.task` stands for, if any does.
  std::optional<Task> own_task() const { return own_task_; }

  // An error for which IsWrongTask holds, unless the model does `task`.
  absl::Status CheckTask(Task task) const;

  // Likewise, with the reason, if the model takes no text. DataLoss if its files are damaged.
  const absl::StatusOr<Preprocessor>& preprocessor() const { return preprocessor_; }

  // Cuts a question into slices that each take little time and memory, going by its texts' sizes.
  Slices Cut(const Question& question) const;

  // Likewise for the items of tensors. CountItems says how many there are.
  Slices Cut(std::span<const SentTensor> tensors, int64_t items) const;

  // Adds the items of a question's texts or ids: with their prompts, in pairs or in windows. Gives
  // about the size of the answers in JSON.
  absl::StatusOr<double> Prepare(const Question& question, Items& items) const;

  // For a caller who wants the model's own outputs: one item for each text.
  absl::Status AddTexts(const Question& question, Items& items) const;

  // Readies tensors that a caller has made to be added to `items`, which keeps what replaces them.
  absl::Status FitTensors(const Parameters& parameters, std::span<SentTensor> tensors,
                          Items& items) const;

  // One answer for each text, or for each item that was sent as tensors. `outputs` are all of the
  // model's, for the items that Prepare added.
  absl::StatusOr<TaskAnswers> Finish(const Question& question, const ItemOutputs& outputs) const;

  // Of the first output's last axis, numbered if the folder names none. Empty unless the task
  // scores labels.
  const std::vector<std::string>& labels() const { return labels_; }

  const Description& description() const { return description_; }

 private:
  const OutputMeaning& meaning() const;
  absl::StatusOr<double> PrepareOneEach(const Question& question, Items& items) const;

  // embed.cc
  TaskAnswer Embed(const Parameters& parameters, const HostTensor& output) const;
  TaskAnswers CompareWithFirst(const ItemOutputs& outputs) const;
  static std::optional<Role> RoleOfTokens(const TextOptions& options);
  static TaskAnswer EmbedTokens(const Parameters& parameters, const ItemOutputs& outputs,
                                size_t item);
  TaskAnswer EmbedSparse(const HostTensor& output) const;

  // classify.cc
  Activation ActivationFor(const Parameters& parameters) const;
  TaskAnswer Classify(const Parameters& parameters, const HostTensor& output) const;
  TaskAnswer Rerank(const Parameters& parameters, const HostTensor& output) const;

  // tag.cc and extract.cc. Both tokenize again to finish: that costs little beside the model, and a
  // waiting request then holds no offsets.
  absl::StatusOr<double> PrepareTagging(const Question& question, Items& items) const;
  absl::StatusOr<TaskAnswers> Tag(const Question& question, const ItemOutputs& outputs) const;
  absl::StatusOr<double> PrepareExtraction(const Question& question, Items& items) const;
  absl::StatusOr<TaskAnswers> Extract(const Question& question, const ItemOutputs& outputs) const;

  // An item's output for each of its tokens, which must come to so many `values`.
  static absl::StatusOr<std::vector<float>> PerToken(const ItemOutputs& outputs, size_t output,
                                                     size_t item, size_t values);

  const Signature* signature_;
  Description description_;
  Resize resize_;
  absl::StatusOr<Preprocessor> preprocessor_;
  std::vector<std::string> labels_;
  std::optional<Task> own_task_;
};

// As `source.task` has it, such as "reranking".
std::string_view SourceTaskName(Task task);

// InvalidArgument, for a question that the model is not made for.
absl::Status WrongTask(std::string_view message);
bool IsWrongTask(const absl::Status& status);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TASKS_PIPELINE_H_
