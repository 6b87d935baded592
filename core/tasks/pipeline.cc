#include "core/tasks/pipeline.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"
#include "core/rows/stack.h"

namespace lengthwise {
namespace {

constexpr std::string_view kWrongTaskPayload = "lengthwise/wrong_task";

// What a float32 takes in JSON, and with its label, over its own size.
constexpr double kJsonOverBinary = 3;
constexpr double kLabelledOverBinary = 12;

constexpr auto kSourceTasks = std::to_array<std::pair<std::string_view, Task>>({
    {"embedding", Task::kEmbed},
    {"embedding", Task::kCompare},
    {"token-embedding", Task::kEmbedTokens},
    {"sparse-embedding", Task::kEmbedSparse},
    {"classification", Task::kClassify},
    {"reranking", Task::kRerank},
    {"tagging", Task::kTag},
    {"question-answering", Task::kAnswer},
    {"image-embedding", Task::kEmbed},
    {"image-classification", Task::kClassify},
});

bool ScoresItems(std::optional<Task> task) {
  return task == Task::kClassify || task == Task::kRerank;
}

// Nothing unless the output holds a score for each label.
std::vector<std::string> LabelsOf(const Leaf& output, std::vector<std::string> labels,
                                  bool per_token) {
  const std::vector<LeafAxis>& axes = output.item_axes;
  if (!per_token && axes.empty()) return {"LABEL_0"};
  if (axes.size() != (per_token ? 2 : 1) || axes.back().kind != Axis::Kind::kFixed) return {};
  while (std::ssize(labels) < axes.back().size)
    labels.push_back(absl::StrCat("LABEL_", labels.size()));
  return labels;
}

absl::StatusOr<Preprocessor> LoadPreprocessor(const TextSpec& spec, const Signature& signature) {
  absl::StatusOr<Preprocessor> loaded = Preprocessor::Load(spec, signature);
  if (loaded.ok() || absl::IsDataLoss(loaded.status())) return loaded;
  return WrongTask(absl::StrCat("the model takes no text: ", loaded.status().message()));
}

}  // namespace

std::string_view SourceTaskName(Task task) {
  return std::ranges::find(kSourceTasks, task, &decltype(kSourceTasks)::value_type::second)->first;
}

absl::Status WrongTask(std::string_view message) {
  absl::Status status = absl::InvalidArgumentError(message);
  status.SetPayload(kWrongTaskPayload, absl::Cord());
  return status;
}

bool IsWrongTask(const absl::Status& status) {
  return status.GetPayload(kWrongTaskPayload).has_value();
}

TaskPipeline::TaskPipeline(const Signature& signature, Description description, Resize resize)
    : signature_(&signature),
      description_(std::move(description)),
      resize_(std::move(resize)),
      preprocessor_(LoadPreprocessor(description_.text, signature)) {
  description_.outputs.try_emplace(signature.outputs.front().spec.wire_name);
  for (const auto& [name, task] : kSourceTasks) {
    if (!own_task_ && description_.source.task == name) own_task_ = task;
  }
  if (ScoresItems(own_task_) || own_task_ == Task::kTag)
    labels_ = LabelsOf(signature.outputs.front(), meaning().labels, own_task_ == Task::kTag);
  if (own_task_ == Task::kRerank && labels_.size() > 1) own_task_ = Task::kClassify;
}

const OutputMeaning& TaskPipeline::meaning() const {
  return description_.outputs.at(signature_->outputs.front().spec.wire_name);
}

absl::Status TaskPipeline::CheckTask(Task task) const {
  const bool related = (task == Task::kCompare && own_task_ == Task::kEmbed) ||
                       (ScoresItems(task) && ScoresItems(own_task_));
  if (task != own_task_ && !related) {
    const std::optional<std::string>& own = description_.source.task;
    return WrongTask(absl::StrCat("this is a question for ", SourceTaskName(task),
                                  ", and the model ",
                                  own ? "is for " + *own : "has no source.task in its model.yaml"));
  }
  if ((ScoresItems(task) || task == Task::kTag) && labels_.empty()) {
    return WrongTask(signature_->outputs.front().entry.subject +
                     " does not hold a score for each label");
  }
  if (task == Task::kRerank && labels_.size() > 1)
    return WrongTask("the model gives a pair several scores; use /predict");
  return absl::OkStatus();
}

absl::StatusOr<double> TaskPipeline::Prepare(const Question& question, Items& items) const {
  ABSL_RETURN_IF_ERROR(preprocessor_.status());
  ABSL_RETURN_IF_ERROR(CheckTask(question.task));
  ABSL_RETURN_IF_ERROR(question.parameters.CheckApply(question.task, /*for_answer=*/true,
                                                      /*for_text=*/question.ids.empty()));
  if (question.task == Task::kTag) return PrepareTagging(question, items);
  if (question.task == Task::kAnswer) return PrepareExtraction(question, items);
  return PrepareOneEach(question, items);
}

absl::StatusOr<double> TaskPipeline::PrepareOneEach(const Question& question, Items& items) const {
  if (question.ids.empty()) ABSL_RETURN_IF_ERROR(AddTexts(question, items));
  for (size_t i = 0; i < question.ids.size(); ++i) {
    ABSL_RETURN_IF_ERROR(About(absl::StrCat("ids ", items.first() + i),
                               preprocessor_->AddIds(question.ids[i], items)));
  }
  const Stack stack = Stack::OfList(items, /*has_batch_axis=*/true);
  return stack.ExpectedBytes(0) *
         (ScoresItems(question.task) ? kLabelledOverBinary : kJsonOverBinary);
}

absl::Status TaskPipeline::AddTexts(const Question& question, Items& items) const {
  ABSL_RETURN_IF_ERROR(preprocessor_.status());
  const bool embeds = description_.source.task.value_or("").ends_with("embedding");
  if (embeds &&
      std::ranges::any_of(question.texts, [](const Text& x) { return x.pair.has_value(); }))
    return Invalid("an embedder takes single texts, and this is a pair; send the two as a list");
  TextOptions options = question.parameters.text;
  if (own_task_ == Task::kEmbedTokens) options.role = RoleOfTokens(options);
  return preprocessor_->Add(question.texts, options, items);
}

absl::Status TaskPipeline::FitTensors(const Parameters& parameters, std::span<SentTensor> tensors,
                                      Items& items) const {
  if (const std::optional<uint64_t> rate = parameters.sample_rate) {
    if (!description_.sample_rate) {
      return Invalid(
          "sample_rate: the model's folder records none; export it again with lengthwise-export, "
          "or add audio: {sample_rate: N} to its model.yaml");
    }
    if (std::cmp_not_equal(*rate, *description_.sample_rate)) {
      return Invalid("sample_rate: the model takes %d Hz, got %d; resample the audio",
                     *description_.sample_rate, *rate);
    }
  }
  if (description_.image) return FitImages(*description_.image, resize_, tensors, items);
  return preprocessor_.ok() ? preprocessor_->CheckTypesAreKnown(tensors) : absl::OkStatus();
}

absl::StatusOr<TaskAnswers> TaskPipeline::Finish(const Question& question,
                                                 const ItemOutputs& outputs) const {
  const Task task = question.task;
  if (task == Task::kTag) return Tag(question, outputs);
  if (task == Task::kAnswer) return Extract(question, outputs);
  const auto has_windows = [](const HostTensor& output) { return output.dims.front() > 1; };
  if (task != Task::kEmbedTokens && signature_->windowed >= 0 &&
      std::ranges::any_of(outputs[0], has_windows)) {
    return Invalid("an item makes several windows, and so has no one answer; ask for its outputs");
  }
  if (task == Task::kCompare) return CompareWithFirst(outputs);
  const auto answer_to = [&](size_t item) {
    const HostTensor& output = outputs[0][item];
    if (task == Task::kEmbed) return Embed(question.parameters, output);
    if (task == Task::kEmbedSparse) return EmbedSparse(output);
    if (task == Task::kClassify) return Classify(question.parameters, output);
    if (task == Task::kRerank) return Rerank(question.parameters, output);
    return EmbedTokens(question.parameters, outputs, item);
  };
  TaskAnswers answers;
  answers.reserve(outputs[0].size());
  for (size_t item = 0; item < outputs[0].size(); ++item) answers.push_back(answer_to(item));
  return answers;
}

absl::StatusOr<std::vector<float>> TaskPipeline::PerToken(const ItemOutputs& outputs, size_t output,
                                                          size_t item, size_t values) {
  if (output < outputs.size()) {
    std::vector<float> found = FloatsOf(outputs[output].at(item));
    if (found.size() == values) return found;
  }
  return WrongTask("the model's outputs are not its task's logits for each token");
}

}  // namespace lengthwise
