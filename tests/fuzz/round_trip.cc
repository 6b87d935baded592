#include "tests/fuzz/round_trip.h"

#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/status/status_macros.h"

#include "core/padding/collation.h"
#include "server/grpc/wire.h"
#include "tests/fuzz/echo_check.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/make_request.h"

namespace lengthwise::fuzz {
namespace {

using inference::ModelInferRequest;
using Tensors = std::vector<HostTensor>;

constexpr int64_t kMostRows = 64;
constexpr int64_t kMostBatchElements = 1 << 14;

enum class Module : uint8_t { kZeros, kEcho };

struct Caller {
  WireRequest decoded;
  Items items;
  Stack stack;
};

bool IsEchoed(const Leaf& input) { return input.batched() && input.spec.derive == Derive::kNone; }

// An empty axis does not hide the others, which loops still run over.
bool IsSmall(Dims dims) {
  std::ranges::replace(dims, 0, 1);
  return CountElements(dims).value_or(kMostBatchElements + 1) <= kMostBatchElements;
}

// A model's author is trusted: its names may break a line, and its defaults may fill the memory.
bool IsModest(const Leaf& input) {
  Dims sizes;
  for (const Axis& axis : input.axes) sizes.push_back(axis.size);
  return IsSmall(sizes) && IsOneLine(input.spec.wire_name) && IsOneLine(input.spec.shape);
}

ShapeGrid ChooseGrid(const Signature& signature, uint64_t seed) {
  const bool bounded = std::ranges::all_of(
      signature.input_lengths(), [](const Length& length) { return length.spec.max.has_value(); });
  if (seed % 2 == 0 || !bounded) return ShapeGrid::Exact(signature);
  if (signature.spec.layout == Layout::kPadded) return ShapeGrid::Coarse(signature, kMostRows);
  if (signature.spec.layout == Layout::kPacked && signature.input_length_count == 1) {
    return ShapeGrid::CoarsePacked(signature, kMostRows, kMostBatchElements);
  }
  return ShapeGrid::Exact(signature);
}

// Nothing if the batch is large, or too long for a derived input's type to count.
std::optional<Tensors> Collate(const Signature& signature, const Collation& collation) {
  Tensors inputs;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const Dims dims = DimsOf(collation.InputForm(i));
    if (!IsSmall(dims)) return std::nullopt;
    HostTensor& clean = inputs.emplace_back(MakeHostTensor(signature.inputs[i].spec.dtype, dims));
    HostTensor used = clean;
    used.bytes.assign(used.bytes.size(), '\xA5');
    const absl::Status collated = collation.Collate(i, MutableViewOf(clean));
    if (absl::IsResourceExhausted(collated) && signature.inputs[i].counts()) return std::nullopt;
    ABSL_CHECK_OK(collated);
    ABSL_CHECK_OK(collation.Collate(i, MutableViewOf(used)));
    ABSL_CHECK(clean.bytes == used.bytes) << "an earlier batch shows through input " << i;
  }
  return inputs;
}

// Sizes that only the model knows are guessed, so Split may refuse the result.
std::optional<Tensors> Zeros(const Signature& signature, const Collation& collation) {
  const Frame& frame = collation.frame();
  Dims sizes(signature.labels.size(), 1);
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    for (const Extent& extent : collation.InputForm(i)) {
      if (extent.axis->id >= 0 && !signature.inputs[i].counts()) {
        sizes[extent.axis->id] = extent.size;
      }
    }
  }
  if (!signature.EvaluateFormulas({sizes.data(), sizes.size()}).ok()) return std::nullopt;
  Tensors outputs;
  for (const Leaf& leaf : signature.outputs) {
    Dims dims;
    for (const LeafAxis& axis : frame.ModuleAxes(leaf)) {
      const int64_t unnamed = axis.kind == Axis::Kind::kBatch ? frame.slots : axis.size;
      dims.push_back(axis.id < 0 ? unnamed : sizes[axis.id]);
    }
    if (!IsSmall(dims)) return std::nullopt;
    outputs.push_back(MakeHostTensor(leaf.spec.dtype, dims));
  }
  return outputs;
}

void CheckEcho(const Signature& signature, const Caller& caller,
               const inference::ModelInferResponse& response) {
  const Sent sent = *Sent::Match(signature, caller.decoded.tensors, BatchAxis::kOptional);
  ABSL_CHECK_EQ(response.outputs_size(), std::ssize(caller.decoded.outputs));
  for (int i = 0; i < response.outputs_size(); ++i) {
    const auto& output = response.outputs(i);
    const size_t input = *FindByWireName(signature.inputs, output.name()) - signature.inputs.data();
    const std::optional<HostTensor> expected = ExpectedEcho(signature, sent, input);
    if (!expected) continue;
    ABSL_CHECK_EQ(FormatDims(output.shape()), FormatDims(expected->dims)) << output.name();
    ABSL_CHECK(response.raw_output_contents(i) == expected->bytes) << output.name();
    if (signature.inputs[input].Has(Axis::Kind::kAny)) continue;
    ABSL_CHECK_GE(caller.stack.ExpectedBytes(caller.decoded.outputs[i]), expected->bytes.size());
  }
}

// The caller's rows begin at `first` in `batch`.
absl::Status Encode(const Signature& signature, const Caller& caller, const RowOutputs& batch,
                    size_t first, inference::ModelInferResponse& response) {
  std::vector<WireOutput> outputs;
  for (const size_t output : caller.decoded.outputs) {
    Tensors tensors;
    for (size_t item = 0, row = first; item < caller.items.size();
         row += caller.items.RowsOf(item++).size()) {
      ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), caller.items.Output(item, output, batch, row));
    }
    ABSL_ASSIGN_OR_RETURN(HostTensor stacked, caller.stack.Restack(output, tensors));
    outputs.push_back({signature.outputs[output].spec.wire_name, DTypeWireName(stacked.dtype),
                       std::move(stacked)});
  }
  return WriteOutputs(std::move(outputs), response);
}

void Reply(const Signature& signature, Module model, const std::list<Caller>& callers,
           const RowOutputs& batch) {
  size_t next = 0;
  for (const Caller& caller : callers) {
    inference::ModelInferResponse response;
    const absl::Status encoded = Encode(signature, caller, batch, next, response);
    next += caller.items.rows().size();
    if (model == Module::kZeros) continue;
    ABSL_CHECK_OK(encoded);
    CheckEcho(signature, caller, response);
  }
}

void RunBatch(const Signature& signature, Module model, const std::list<Caller>& callers,
              uint64_t seed) {
  std::vector<const Row*> rows;
  for (const Caller& caller : callers) {
    for (const Row& row : caller.items.rows()) rows.push_back(&row);
  }
  if (std::ssize(rows) > kMostRows) return;
  Collation collation(signature, ChooseGrid(signature, seed), rows);
  std::optional<Tensors> tensors = Collate(signature, collation);
  if (tensors && model == Module::kZeros) tensors = Zeros(signature, collation);
  if (!tensors) return;
  std::vector<View> outputs;
  for (size_t i = 0; i < tensors->size(); ++i) {
    if (model == Module::kZeros || IsEchoed(signature.inputs[i])) {
      outputs.push_back(ViewOf((*tensors)[i]));
    }
  }
  const absl::StatusOr<RowOutputs> split = collation.Split(outputs);
  ABSL_CHECK(split.ok() || model == Module::kZeros) << split.status();
  if (split.ok()) Reply(signature, model, callers, *split);
}

void Serve(const Signature& signature, Module model, std::span<const ModelInferRequest> messages,
           uint64_t seed) {
  std::map<BatchKey, std::list<Caller>> batches;
  for (const ModelInferRequest& message : messages) {
    absl::StatusOr<WireRequest> decoded = ReadMessage(message, signature);
    if (decoded.ok() && decoded->outputs.empty()) decoded->outputs = AllOutputs(signature);
    Items items(signature);
    if (decoded.ok() && CountItems(signature, decoded->tensors) > kMostRows) continue;
    absl::StatusOr<Stack> stack =
        decoded.ok() ? Stack::Unstack(decoded->tensors, items) : decoded.status();
    if (!stack.ok()) {
      CheckRefusal(stack.status());
      ABSL_CHECK(IsOneLine(stack.status().message())) << "it could forge a log line";
    } else if (std::ranges::all_of(decoded->tensors, IsSmall, &SentTensor::dims)) {
      std::list<Caller>& batch = batches[items.rows().front().key];
      batch.push_back({*std::move(decoded), std::move(items), *std::move(stack)});
    }
  }
  for (const auto& [key, callers] : batches) RunBatch(signature, model, callers, seed);
}

}  // namespace

void ServeZeros(const Signature& signature, std::span<const ModelInferRequest> messages,
                uint64_t seed) {
  Serve(signature, Module::kZeros, messages, seed);
}

void ServeEcho(const Signature& echo, std::span<const ModelInferRequest> messages, uint64_t seed) {
  Serve(echo, Module::kEcho, messages, seed);
}

absl::StatusOr<Signature> EchoOf(const Signature& signature) {
  AnnotationSpec spec{.inputs = signature.spec.inputs, .layout = signature.spec.layout};
  for (const Leaf& input : signature.inputs) {
    if (!IsEchoed(input)) continue;
    spec.outputs.push_back({.name = input.spec.name,
                            .dtype = input.spec.dtype,
                            .shape = input.spec.shape,
                            .wire_name = input.spec.wire_name});
  }
  for (const Length& length : signature.input_lengths()) spec.lengths.push_back(length.spec);
  return Signature::Create(std::move(spec));
}

void TryOut(const Signature& signature, uint64_t seed) {
  if (!std::ranges::all_of(signature.inputs, IsModest) ||
      !std::ranges::all_of(signature.labels, IsOneLine)) {
    return;
  }
  const ModelInferRequest messages[] = {MakeRequest(signature, seed),
                                        MakeRequest(signature, seed / 7)};
  ServeZeros(signature, messages, seed);
  const absl::StatusOr<Signature> echo = EchoOf(signature);
  ABSL_CHECK_OK(echo) << "a model may always return its inputs";
  ServeEcho(*echo, messages, seed);
}

}  // namespace lengthwise::fuzz
