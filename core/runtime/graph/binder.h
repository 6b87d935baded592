// Reads one call's arguments for its operator, at load. Every method throws for what does not fit.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_BINDER_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_BINDER_H_

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/runtime/graph/format/graph_file.h"
#include "core/runtime/graph/step.h"
#include "core/runtime/graph/weights.h"

namespace lengthwise::graph {

// What all the calls of a graph are loaded for.
struct Target {
  Weights& weights;
  std::set<std::string> linear_weights;  // Those of the main block's `linear` calls.
  c10::Device device;
  bool widens;        // Whether 16-bit types are computed in float32.
  bool uses_kernels;  // Otherwise each fused operator runs as its plain definition.
  bool uses_int16;    // Whether attention and float16 layers multiply 16-bit integers.
  bool allows_pairs;  // Whether float32 layers may multiply in pairs.
  bool has_flash;     // Whether the device runs flash attention.
  int64_t longest;    // The longest row that the model takes now. 0 if it is not known.
};

// A value, a weight, a number or None.
Operand ToOperand(const Argument& argument, const Target& target);

class Binder {
 public:
  Binder(const Call& call, const Target& target) : call_(call), target_(target) {}

  const Call& call() const { return call_; }
  const Target& target() const { return target_; }

  // Null if it is absent or null.
  const Argument* Find(std::string_view name);

  Operand Input(std::string_view name);
  Operand OptionalInput(std::string_view name);
  std::vector<Operand> Inputs(std::string_view name);

  // The name of an argument that must be a weight, or else that weight, which may be undefined.
  std::string NameOfWeight(std::string_view name);
  at::Tensor OptionalWeight(std::string_view name);

  // Literals. With no fallback, the argument is required.
  int64_t Integer(std::string_view name, AxisBounds bounds, std::optional<int64_t> fallback = {});
  double Real(std::string_view name, std::optional<double> fallback = {});
  std::vector<int64_t> Integers(std::string_view name, AxisBounds bounds);  // Empty if absent.
  std::string Text(std::string_view name);
  c10::ScalarType Type(std::string_view name);

  // The index of a text among `choices`. If it is absent, the first.
  size_t Choice(std::string_view name, std::span<const std::string_view> choices);

  // The call's blocks, which must be so many.
  const std::vector<Block>& Blocks(size_t count);

  // The slots of the call's results, which must be so many.
  const std::vector<int>& Results(size_t count) const;
  int Result() const { return Results(1).front(); }

  // An argument or a block from a later release may change the answer, so none can be left unread.
  void RequireAllRead() const;

 private:
  const Argument& Require(std::string_view name);
  Operand Bind(const Argument& argument) const;

  const Call& call_;
  const Target& target_;
  std::set<std::string, std::less<>> read_;
  bool has_read_blocks_ = false;
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_BINDER_H_
