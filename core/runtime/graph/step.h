// What a call becomes at load, and what it works on as it runs. Steps throw.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_STEP_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_STEP_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <utility>
#include <vector>

#include "core/runtime/graph/memory.h"

namespace lengthwise::graph {

// A value of the running block, or else a constant. One that was not given is None.
struct Operand {
  bool given() const { return slot >= 0 || !constant.isNone(); }

  int slot = -1;
  bool is_last_use = false;
  c10::IValue constant;
};

// The values of one run of a block: tensors and numbers.
class Frame {
 public:
  Frame(int slots, Workspace& workspace) : values_(slots), workspace_(workspace) {}

  const c10::IValue& operator[](const Operand& operand) const {
    return operand.slot < 0 ? operand.constant : values_[operand.slot];
  }

  // Undefined if it was not given.
  at::Tensor Tensor(const Operand& operand) const {
    return operand.given() ? (*this)[operand].toTensor() : at::Tensor();
  }

  // Likewise, but at its last use the frame lets go of it, so that its memory can be reused.
  at::Tensor Take(const Operand& operand) {
    return operand.is_last_use ? std::move(values_[operand.slot]).toTensor() : Tensor(operand);
  }

  void Set(int slot, c10::IValue value) { values_[slot] = std::move(value); }

  Workspace& workspace() { return workspace_; }

 private:
  std::vector<c10::IValue> values_;
  Workspace& workspace_;
};

// Sets its call's results. Several threads may run it at once, each on a frame of its own.
using Step = std::function<void(Frame&)>;

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_STEP_H_
