#include "server/dispatch/wire_request.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <utility>

#include "absl/log/absl_check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensors are little-endian");

// About what "VALUE:INDEX:LABEL" takes, over what the value does.
constexpr double kClassOverElement = 8;

absl::StatusOr<Stack> AddTexts(const Model& model, const WireRequest& request, Items& items) {
  ABSL_ASSIGN_OR_RETURN(const Preprocessor* preprocessor, model.preprocessor());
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
  ABSL_RETURN_IF_ERROR(preprocessor->Add(texts, request.text_options, items));
  return Stack::OfList(items, /*has_batch_axis=*/!request.text->dims.empty());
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
    const auto size = static_cast<uint32_t>(element.size());
    raw.append(reinterpret_cast<const char*>(&size), sizeof size).append(element);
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

}  // namespace

absl::StatusOr<std::vector<std::string_view>> SplitBytes(std::string_view raw, size_t most) {
  std::vector<std::string_view> elements;
  while (!raw.empty()) {
    if (elements.size() == most) return Invalid("may hold at most %d texts", most);
    uint32_t size = 0;
    if (raw.size() >= sizeof size) std::memcpy(&size, raw.data(), sizeof size);
    if (raw.size() < sizeof size + size) {
      return Invalid("element %d is cut short; each is a 4-byte size and then its bytes",
                     elements.size());
    }
    elements.push_back(raw.substr(sizeof size, size));
    raw.remove_prefix(sizeof size + size);
  }
  return elements;
}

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

void WireRequest::SetTimeout(uint64_t microseconds) {
  constexpr uint64_t kYear = uint64_t{365} * 24 * 3600 * 1'000'000;
  if (microseconds > 0 && microseconds < kYear) timeout = std::chrono::microseconds(microseconds);
}

void WireRequest::SetPriority(uint64_t level) {
  if (level > 0) priority = static_cast<int>(std::min<uint64_t>(level, kLowestPriority));
}

absl::StatusOr<Codec::Decoded> WireCall::Decode(const Model& model, WireRequest& request) {
  if (request.outputs.empty()) request.outputs = AllOutputs(model.signature());
  request.classes.resize(request.outputs.size());
  Codec::Decoded decoded{.request = {.items = Items(model.signature()),
                                     .outputs = request.outputs,
                                     .priority = request.priority,
                                     .dimensions = request.dimensions},
                         .timeout = request.timeout};
  Items& items = decoded.request.items;
  const bool is_text = request.text || request.text_pair;
  if (!is_text && request.text_options.prompt_name) {
    return Invalid("prompt_name is for text; send that in place of token ids, or leave it out");
  }
  ABSL_ASSIGN_OR_RETURN(
      Stack stack, is_text
                       ? AddTexts(model, request, items)
                       : Stack::Unstack(request.tensors, model.batching().max_request_rows, items));
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    decoded.reply_bytes +=
        stack.ExpectedBytes(request.outputs[i]) * (request.classes[i] > 0 ? kClassOverElement : 1);
  }
  stack_ = std::move(stack);
  return decoded;
}

absl::StatusOr<std::vector<WireOutput>> WireCall::Outputs(const Model& model,
                                                          const WireRequest& request,
                                                          InferenceReply reply) const {
  ABSL_CHECK(stack_.has_value());
  std::vector<WireOutput> outputs(request.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorSpec& spec = model.signature().outputs[request.outputs[i]].spec;
    auto& [name, datatype, tensor] = outputs[i];
    name = spec.wire_name;
    if (request.classes[i] > 0) {
      datatype = kBytesType;
      tensor =
          Classify(reply.outputs[i], request.classes[i],
                   model.description().outputs.at(spec.wire_name).labels, stack_->has_batch_axis());
    } else {
      datatype = DTypeWireName(spec.dtype);
      ABSL_ASSIGN_OR_RETURN(tensor, stack_->Restack(request.outputs[i], reply.outputs[i]));
    }
  }
  return outputs;
}

}  // namespace lengthwise
