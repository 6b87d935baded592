// recurrent: one direction of an LSTM, a GRU or an RNN. `gates` [steps, rows, gates * width] is the
// input's part. The results are the hidden state after each step, and for an LSTM the memory too.
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>

#include <array>

#include "core/runtime/graph/fused/layer.h"
#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

using kernels::Cell;

// The memory is undefined but for an LSTM.
struct States {
  at::Tensor hidden;
  at::Tensor memory;
};

States NextStates(Cell cell, const at::Tensor& given, const at::Tensor& recalled,
                  const States& last) {
  if (cell == Cell::kLstm) {
    const std::vector<at::Tensor> gates = (given + recalled).chunk(4, -1);
    const at::Tensor memory =
        gates[1].sigmoid() * last.memory + gates[0].sigmoid() * gates[2].tanh();
    return {gates[3].sigmoid() * memory.tanh(), memory};
  }
  if (cell == Cell::kGru) {
    const std::vector<at::Tensor> now = given.chunk(3, -1);
    const std::vector<at::Tensor> old = recalled.chunk(3, -1);
    const at::Tensor candidate = (now[2] + (now[0] + old[0]).sigmoid() * old[2]).tanh();
    return {candidate + (now[1] + old[1]).sigmoid() * (last.hidden - candidate)};
  }
  return {cell == Cell::kTanh ? (given + recalled).tanh() : (given + recalled).relu()};
}

States Recur(const PlainLayer& layer, Cell cell, const at::Tensor& gates, States states,
             Workspace& /*workspace*/) {
  if (gates.size(0) == 0) {
    const at::Tensor none = gates.new_empty({0, gates.size(1), states.hidden.size(1)});
    return {none, cell == Cell::kLstm ? none : at::Tensor()};
  }
  std::vector<at::Tensor> hidden;
  std::vector<at::Tensor> memory;
  for (int64_t step = 0; step < gates.size(0); ++step) {
    states =
        NextStates(cell, gates[step], at::linear(states.hidden, layer.weight, layer.bias), states);
    hidden.push_back(states.hidden);
    memory.push_back(states.memory);
  }
  return {at::stack(hidden), cell == Cell::kLstm ? at::stack(memory) : at::Tensor()};
}

States Recur(const KernelLayer& layer, Cell cell, const at::Tensor& given, const States& states,
             Workspace& workspace) {
  const kernels::MatrixLayout& layout = layer.matrices().layout;
  TORCH_CHECK(layout.precision != kernels::Precision::kInt8, "`weight` cannot be in int8");
  TORCH_CHECK(layout.outputs == given.size(2) && layout.inputs == states.hidden.size(1),
              "`weight` does not fit `gates` of ", given.sizes());
  const at::Tensor gates = IsFloat32(given) && given.stride(2) == 1 ? given : Dense(given);
  const States first = {Dense(states.hidden), Dense(states.memory)};
  const std::array sizes = {gates.size(0), gates.size(1), layout.inputs};
  const bool remembers = cell == Cell::kLstm;
  const States all = {workspace.Empty(sizes), remembers ? workspace.Empty(sizes) : at::Tensor()};
  kernels::Fastest().recur({.cell = cell,
                            .given = FloatsOf(gates),
                            .step_stride = gates.stride(0),
                            .row_stride = gates.stride(1),
                            .weights = layer.ForGroup(0),
                            .first_hidden = FloatsOf(first.hidden),
                            .first_memory = FloatsOf(first.memory),
                            .hidden = all.hidden.data_ptr<float>(),
                            .memory = remembers ? all.memory.data_ptr<float>() : nullptr,
                            .steps = sizes[0],
                            .rows = sizes[1],
                            .width = sizes[2]},
                           TorchThreads());
  return all;
}

template <typename Layer>
Step RecurrentStep(Binder& binder, Layer layer) {
  // In the order of the enum.
  constexpr auto kCells = std::to_array<std::string_view>({"lstm", "gru", "tanh", "relu"});
  constexpr std::array kGatesOf = {4, 3, 1, 1};
  const size_t choice = binder.Choice("cell", kCells);
  const auto cell = static_cast<Cell>(choice);
  const bool remembers = cell == Cell::kLstm;
  return [cell, layer = std::move(layer), count = kGatesOf[choice], gates = binder.Input("gates"),
          hidden = binder.Input("hidden"), memory = remembers ? binder.Input("memory") : Operand(),
          results = binder.Results(remembers ? 2 : 1)](Frame& frame) {
    const at::Tensor& given = frame[gates].toTensor();
    TORCH_CHECK(given.dim() == 3 && given.size(2) % count == 0, "`gates` cannot have the shape ",
                given.sizes());
    RequireRoom(given.sizes());
    const States first = {frame.Tensor(hidden), frame.Tensor(memory)};
    RequireSizes("hidden", first.hidden, {given.size(1), given.size(2) / count});
    RequireSizes("memory", first.memory, first.hidden.sizes());
    const States all = Recur(layer, cell, given, first, frame.workspace());
    frame.Set(results.front(), AsType(all.hidden, given.scalar_type()));
    if (all.memory.defined()) frame.Set(results.back(), AsType(all.memory, given.scalar_type()));
  };
}

}  // namespace

Step BindRecurrent(Binder& binder) {
  if (binder.target().uses_kernels) return RecurrentStep(binder, KernelLayer(binder, /*groups=*/1));
  return RecurrentStep(binder, PlainLayer(binder, /*groups=*/1));
}

}  // namespace lengthwise::graph
