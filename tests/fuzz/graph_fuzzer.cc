// The input is a graph.json, and also the header of a weights file. Whatever either reader accepts
// must keep the promises of its header, since the runtime indexes by them with no further check.
#include <algorithm>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"

#include "core/annotation/dtype.h"
#include "core/runtime/graph/format/graph_file.h"
#include "core/runtime/graph/format/weights_file.h"
#include "tests/fuzz/input.h"

namespace lengthwise::fuzz {
namespace {

enum class Slot : uint8_t { kUnwritten, kLive, kFreed };

void CheckRead(const graph::Argument& argument, const std::vector<Slot>& slots,
               const graph::GraphFile& file) {
  if (const auto* const value = std::get_if<graph::ValueName>(&argument.is))
    ABSL_CHECK(slots.at(value->slot) == Slot::kLive) << "slot " << value->slot;
  if (const auto* const weight = std::get_if<graph::WeightName>(&argument.is))
    ABSL_CHECK(file.checksums.contains(weight->name));
  if (const auto* const list = std::get_if<graph::Argument::List>(&argument.is)) {
    for (const graph::Argument& item : *list) {
      ABSL_CHECK(!std::holds_alternative<graph::Argument::List>(item.is));
      CheckRead(item, slots, file);
    }
  }
}

// Goes through the slots as a run does.
void CheckBlock(const graph::Block& block, const graph::GraphFile& file, int depth) {
  ABSL_CHECK(depth <= graph::kDeepestBlock && block.inputs <= block.slots);
  std::vector<Slot> slots(block.slots, Slot::kUnwritten);
  std::fill_n(slots.begin(), block.inputs, Slot::kLive);
  for (const graph::Call& call : block.calls) {
    ABSL_CHECK(IsOneLine(call.title));
    ABSL_CHECK(std::ranges::is_sorted(call.last_uses));
    for (const auto& [name, argument] : call.arguments) CheckRead(argument, slots, file);
    for (const graph::Block& inner : call.blocks) CheckBlock(inner, file, depth + 1);
    for (const int slot : call.results)
      ABSL_CHECK(std::exchange(slots.at(slot), Slot::kLive) == Slot::kUnwritten);
    for (const int slot : call.last_uses)
      ABSL_CHECK(std::exchange(slots.at(slot), Slot::kFreed) == Slot::kLive);
  }
  for (const graph::Argument& output : block.outputs) {
    CheckRead(output, slots, file);
  }
  ABSL_CHECK(std::ranges::count(slots, Slot::kUnwritten) == 0);
  ABSL_CHECK(block.calls.empty() ||
             std::ranges::count(slots, Slot::kLive) <= std::ssize(block.outputs))
      << "a value outlives its last use";
}

void FuzzGraph(std::string_view text) {
  const absl::StatusOr<graph::GraphFile> file = graph::GraphFile::Parse(text);
  if (!file.ok()) return CheckRefusal(file.status());
  CheckBlock(file->main, *file, /*depth=*/0);
  ABSL_CHECK(std::ssize(file->inputs) == file->main.inputs);
  ABSL_CHECK(file->outputs.size() == file->main.outputs.size());
  ABSL_CHECK(file->cpu_tolerance.value_or(1) > 0);
  for (const graph::InputForm& input : file->inputs) {
    ABSL_CHECK(input.shape.size() <= kMostAxes);
    for (const graph::AxisBounds& axis : input.shape)
      ABSL_CHECK(axis.least >= 0 && axis.least <= axis.most);
  }
}

void CheckSize(const graph::StoredTensor& tensor) {
  ABSL_CHECK(tensor.shape.size() <= kMostAxes);
  absl::int128 bytes = DTypeBytes(tensor.dtype);
  for (const int64_t size : tensor.shape) {
    ABSL_CHECK(size >= 0);
    bytes = std::min(bytes * size, absl::int128(INT64_MAX) + 1);
  }
  ABSL_CHECK(bytes == tensor.bytes);
}

void FuzzWeights(std::string_view header, int64_t data_bytes) {
  const absl::StatusOr<graph::StoredTensors> tensors =
      graph::ParseWeightsHeader(header, data_bytes);
  if (!tensors.ok()) return CheckRefusal(tensors.status());
  for (const auto& [name, tensor] : *tensors) {
    CheckSize(tensor);
    ABSL_CHECK(tensor.start >= 0 && tensor.bytes <= data_bytes - tensor.start);
    for (const auto& [other_name, other] : *tensors) {
      ABSL_CHECK(name == other_name || tensor.start + tensor.bytes <= other.start ||
                 other.start + other.bytes <= tensor.start);
    }
  }
}

}  // namespace
}  // namespace lengthwise::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text = lengthwise::fuzz::AsText(data, size);
  lengthwise::fuzz::FuzzGraph(text);
  for (const int64_t data_bytes : {int64_t{100}, INT64_MAX})
    lengthwise::fuzz::FuzzWeights(text, data_bytes);
  return 0;
}
