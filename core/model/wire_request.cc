#include "core/model/wire_request.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "absl/log/absl_check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/json/json_writer.h"

namespace lengthwise {
namespace {

// About what "VALUE:INDEX:LABEL" takes, over what the value does.
constexpr double kClassOverElement = 8;

// About what an answer takes in JSON, over the outputs that it is made from.
constexpr double kAnswerOverOutputs = 12;

// Triton's and KServe's clients send these, and no answer depends on them.
constexpr auto kIgnoredParameters = std::to_array<std::string_view>(
    {"binary_data_output", "content_type", "sequence_end", "sequence_id", "sequence_start",
     "triton_enable_empty_final_response"});

absl::StatusOr<std::vector<Text>> TextsOf(const WireRequest& request) {
  if (!request.text) return Invalid("text_pair needs the input text beside it");
  if (!request.tensors.empty()) {
    return Invalid("text takes the place of every other input; leave out %s",
                   Quote(request.tensors.front().name));
  }
  std::vector<Text> texts;
  for (const std::string_view text : request.text->elements) texts.push_back({.text = text});
  if (request.text_pair) {
    const std::vector<std::string_view>& pairs = request.text_pair->elements;
    if (pairs.size() != texts.size()) {
      return Invalid("text_pair needs one element for each of text's %d, got %d", texts.size(),
                     pairs.size());
    }
    for (size_t i = 0; i < texts.size(); ++i) texts[i].pair = pairs[i];
  }
  return texts;
}

// Empty unless one of `items` is smaller than its place in `stacked`.
std::string ShapesOf(std::span<const Dims> items, const Dims& stacked) {
  const auto fills = [&](const Dims& dims) {
    return std::ranges::equal(dims, std::span(stacked).last(std::min(dims.size(), stacked.size())));
  };
  std::string text;
  if (std::ranges::all_of(items, fills)) return text;
  JsonWriter json(text);
  json.List([&] {
    for (const Dims& dims : items) json.List(dims);
  });
  return text;
}

void AppendClasses(const HostTensor& item, size_t count, std::span<const std::string> labels,
                   std::string& raw) {
  const size_t width = DTypeBytes(item.dtype);
  std::vector<Number> values(item.bytes.size() / width);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = Load(item.dtype, ViewOf(item).data + i * width);
  }
  for (const size_t index : Rank(values, count)) {
    std::string element =
        absl::StrFormat("%.*f:%d", IsFloating(item.dtype) ? 6 : 0, values[index], index);
    if (!labels.empty()) absl::StrAppend(&element, ":", labels[index % labels.size()]);
    AppendElement(element, raw);
  }
}

// Each item is ranked before it is padded, so that no padding is among its classes.
HostTensor Classify(std::span<const HostTensor> items, size_t count,
                    std::span<const std::string> labels, bool has_batch_axis) {
  for (const HostTensor& item : items) {
    count = std::min(count, item.bytes.size() / DTypeBytes(item.dtype));
  }
  HostTensor classes{.dims = {static_cast<int64_t>(count)}};
  if (has_batch_axis) classes.dims.insert(classes.dims.begin(), std::ssize(items));
  for (const HostTensor& item : items) AppendClasses(item, count, labels, classes.bytes);
  return classes;
}

// An embedding goes as its floats, and any other answer as an element of JSON.
void AppendAnswer(const TaskAnswer& answer, HostTensor& answers) {
  if (const auto* const embedding = std::get_if<Embedding>(&answer)) {
    const std::span<const float> values = embedding->values;
    answers.dims = {std::ssize(values)};
    answers.bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    return;
  }
  std::string element;
  JsonWriter json(element);
  WriteAnswer(answer, json);
  AppendElement(element, answers.bytes);
}

}  // namespace

absl::Status WireRequest::AddText(std::string_view name, Strings strings) {
  if (name != "text" && name != "text_pair") {
    return Invalid("BYTES is only for the inputs text and text_pair; rename it, or send numbers");
  }
  std::optional<Strings>& input = name == "text" ? text : text_pair;
  if (input) return Invalid("was sent twice");
  const Dims& dims = strings.dims;
  if (dims.size() > 2 || (dims.size() == 2 && dims[1] != 1)) {
    return Invalid("must have the shape [n] or [n, 1], got %s", FormatDims(dims));
  }
  ABSL_RETURN_IF_ERROR(CheckItemCount(strings.elements.size()));
  if (CountElements(dims) != std::ssize(strings.elements)) {
    return Invalid("has the shape %s, but %d elements", FormatDims(dims), strings.elements.size());
  }
  input = std::move(strings);
  return absl::OkStatus();
}

absl::Status WireRequest::AskFor(const Signature& signature, std::string_view name,
                                 uint64_t class_count) {
  ABSL_ASSIGN_OR_RETURN(const Leaf* leaf, FindByWireName(signature.outputs, name));
  const size_t output = leaf - signature.outputs.data();
  if (std::ranges::count(outputs, output) > 0) {
    return Invalid("%s: was asked for twice", leaf->entry.subject);
  }
  outputs.push_back(output);
  classes.push_back(class_count);
  return absl::OkStatus();
}

absl::Status WireRequest::SetParameter(std::string_view name, const nlohmann::json& value) {
  if (bool* const flag = name == "answer"         ? &wants_answer
                         : name == "fingerprint"  ? &wants_fingerprint
                         : name == "keep_padding" ? &keeps_padding
                                                  : nullptr) {
    if (!value.is_boolean()) return Invalid("the parameter %s must be true or false", name);
    *flag = value.get<bool>();
    return absl::OkStatus();
  }
  if (std::ranges::count(kIgnoredParameters, name) > 0) return absl::OkStatus();
  if (name != "timeout") return parameters.Set(name, value);
  if (!value.is_number_unsigned() && (!value.is_number_integer() || value < 0))
    return Invalid("the parameter %s must be an integer of 0 or more", name);
  // To clients, 0 means none.
  constexpr uint64_t kYear = uint64_t{365} * 24 * 3600 * 1'000'000;
  if (const auto count = value.get<uint64_t>(); count > 0 && count < kYear)
    timeout = std::chrono::microseconds(count);
  return absl::OkStatus();
}

absl::Status WireRequest::Check(const Model& model, bool has_text) const {
  const std::optional<Task> task = model.pipeline().own_task();
  ABSL_RETURN_IF_ERROR(parameters.CheckApply(task, wants_answer, has_text));
  if (!wants_answer) return absl::OkStatus();
  if (!task) return Invalid("answer needs a model whose source.task has one; ask for its outputs");
  if (!outputs.empty()) return Invalid("answer takes the place of outputs; name none");
  if (!has_text && (task == Task::kTag || task == Task::kAnswer))
    return Invalid("this model's answer is a span of text; send text in place of token ids");
  return model.pipeline().CheckTask(*task);
}

absl::StatusOr<Slices> WireCall::Inspect(const Model& model, WireRequest& request) {
  const bool is_text = request.text || request.text_pair;
  const TaskPipeline& pipeline = model.pipeline();
  ABSL_RETURN_IF_ERROR(request.Check(model, is_text));
  if (request.outputs.empty()) request.outputs = AllOutputs(model.signature());
  request.classes.resize(request.outputs.size());
  *this = {};
  question_ = {.task = pipeline.own_task().value_or(Task::kEmbed),
               .parameters = request.parameters};
  if (is_text) {
    ABSL_RETURN_IF_ERROR(pipeline.preprocessor().status());
    ABSL_ASSIGN_OR_RETURN(question_.texts, TextsOf(request));
    has_batch_axis_ = request.text && !request.text->dims.empty();
    slices_ = pipeline.Cut(question_);
  } else {
    const int64_t items = request.batch_axis == BatchAxis::kAbsent
                              ? 1
                              : CountItems(model.signature(), request.tensors);
    ABSL_RETURN_IF_ERROR(CheckItemCount(items));
    slices_ = pipeline.Cut(request.tensors, items);
  }
  return slices_;
}

absl::StatusOr<InferenceRequest> WireCall::Decode(const Model& model, const WireRequest& request,
                                                  size_t slice) {
  const Interval part = slices_[slice].items;
  InferenceRequest decoded{
      .items =
          Items(model.signature(), slices_.size() > 1 ? std::optional(part.start) : std::nullopt),
      .outputs = request.outputs,
      .priority = request.parameters.priority.value_or(kDefaultPriority),
      .dimensions = request.parameters.dimensions};
  Items& items = decoded.items;
  std::optional<Stack> stack;
  double answer_bytes = 0;
  if (!request.text) {
    ABSL_ASSIGN_OR_RETURN(stack, AddTensors(model, request, part, items));
    has_batch_axis_ = stack->has_batch_axis();
  } else if (request.wants_answer) {
    ABSL_ASSIGN_OR_RETURN(answer_bytes, model.pipeline().Prepare(question_.Slice(part), items));
  } else {
    ABSL_RETURN_IF_ERROR(model.pipeline().AddTexts(question_.Slice(part), items));
    stack = Stack::OfList(items, has_batch_axis_);
  }
  if (slice < decoded_) return decoded;
  ++decoded_;
  answer_bytes_ += answer_bytes;
  stack_&& stack ? stack_->Append(*stack) : void(stack_ = std::move(stack));
  return decoded;
}

absl::StatusOr<Stack> WireCall::AddTensors(const Model& model, const WireRequest& request,
                                           Interval part, Items& items) const {
  auto tensors = request.tensors;
  const std::span own(tensors.data(), tensors.size());
  if (slices_.size() > 1) NarrowToItems(model.signature(), part, own);
  ABSL_RETURN_IF_ERROR(model.pipeline().FitTensors(request.parameters, own, items));
  ABSL_ASSIGN_OR_RETURN(Stack stack, request.batch_axis == BatchAxis::kAbsent
                                         ? Stack::OfOne(tensors, items)
                                         : Stack::Unstack(tensors, items));
  if (const TextOptions& text = request.parameters.text;
      items.truncated() && (!text.truncate || text.side)) {
    return Invalid(
        "an item is longer than the model takes, and its folder would cut it, which %s; shorten it",
        text.truncate ? "truncation_side cannot change" : "truncate forbids");
  }
  if (!request.keeps_padding) stack.ForgetPadding();
  return stack;
}

ReplySize WireCall::Weigh(const WireRequest& request) const {
  if (!stack_) return {.expected = answer_bytes_};
  ReplySize size;
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    const size_t output = request.outputs[i];
    size.expected +=
        stack_->ExpectedBytes(output) * (request.classes[i] > 0 ? kClassOverElement : 1);
    if (!request.parameters.dimensions) size.least += stack_->ExpectedBytes(output, /*guess=*/1);
  }
  return request.wants_answer ? ReplySize{.expected = kAnswerOverOutputs * size.expected} : size;
}

absl::StatusOr<int64_t> WireCall::Collect(const Model& model, const WireRequest& request,
                                          size_t slice, InferenceReply reply) {
  const Interval part = slices_[slice].items;
  if (request.wants_answer) {
    ABSL_ASSIGN_OR_RETURN(
        const TaskAnswers answers,
        model.pipeline().Finish(request.text ? question_.Slice(part) : question_, reply.outputs));
    for (const TaskAnswer& answer : answers) AppendAnswer(answer, answer_);
    return std::ssize(answer_.bytes);
  }
  outputs_.resize(reply.outputs.size());
  for (int64_t item = 0; item < part.size; ++item) {
    int64_t bytes = 0;
    for (size_t i = 0; i < outputs_.size(); ++i)
      bytes += std::ssize(outputs_[i].emplace_back(std::move(reply.outputs[i][item])).bytes);
    largest_item_bytes_ = std::max(largest_item_bytes_, bytes);
  }
  return largest_item_bytes_ * part.end();  // Each will be padded to that.
}

absl::StatusOr<std::vector<WireOutput>> WireCall::Outputs(const Model& model,
                                                          const WireRequest& request) {
  if (request.wants_answer) {
    const bool embeds = question_.task == Task::kEmbed;
    if (has_batch_axis_) answer_.dims.insert(answer_.dims.begin(), slices_.back().items.end());
    if (embeds &&
        CountElements(answer_.dims) != std::ssize(answer_.bytes) / DTypeBytes(DType::kFloat32))
      return Invalid("the model's embeddings differ in size; ask for its outputs");
    answer_.dtype = DType::kFloat32;
    std::vector<WireOutput> outputs;
    outputs.push_back({.name = kAnswerOutput,
                       .datatype = embeds ? DTypeWireName(answer_.dtype) : kBytesType,
                       .tensor = std::move(answer_)});
    return outputs;
  }
  ItemOutputs items = std::move(outputs_);
  ABSL_CHECK(stack_.has_value());
  std::vector<WireOutput> outputs(request.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorSpec& spec = model.signature().outputs[request.outputs[i]].spec;
    auto& [name, datatype, tensor, shapes] = outputs[i];
    name = spec.wire_name;
    if (request.classes[i] > 0) {
      datatype = kBytesType;
      tensor = Classify(items[i], request.classes[i],
                        model.description().outputs.at(spec.wire_name).labels, has_batch_axis_);
      continue;
    }
    absl::InlinedVector<Dims, 1> own;
    for (const HostTensor& item : items[i]) own.push_back(item.dims);
    datatype = DTypeWireName(spec.dtype);
    ABSL_ASSIGN_OR_RETURN(tensor, stack_->Restack(request.outputs[i], items[i]));
    shapes = ShapesOf(own, tensor.dims);
  }
  return outputs;
}

}  // namespace lengthwise
