// recurrent: one direction of an LSTM, a GRU or an RNN. `gates` is the input's part: [steps, rows,
// gates * width], or with `offsets` [cells, gates * width]. The results are the hidden state after
// each cell, and for an LSTM the memory too. Spare cells come back as zeros.
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <vector>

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

struct Sequences {
  at::Tensor gates;
  at::Tensor offsets;  // Undefined unless they are packed, and the rest is then unused.
  int64_t longest;
  bool reverse;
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

States RecurPadded(const PlainLayer& layer, Cell cell, const at::Tensor& gates, States states) {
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

// It cannot ask a GPU for the lengths, so it takes as many steps as a row may have. A row that has
// ended goes on, and writes to one more cell, which is then dropped.
States RecurPacked(const PlainLayer& layer, Cell cell, const Sequences& rows, States states) {
  const int64_t total = rows.gates.size(0);
  const at::Tensor starts = rows.offsets.slice(0, 0, -1).to(c10::kLong);
  const at::Tensor lengths = rows.offsets.slice(0, 1) - starts;
  TORCH_CHECK(!lengths.is_cpu() || lengths.le(rows.longest).all().item<bool>(),
              "a row is longer than `longest`, which is ", rows.longest);
  const at::Tensor firsts = rows.reverse ? starts + lengths - 1 : starts;
  const auto blank = [&] { return rows.gates.new_zeros({total + 1, states.hidden.size(1)}); };
  const States all = {blank(), cell == Cell::kLstm ? blank() : at::Tensor()};
  for (int64_t step = 0; step < std::min(rows.longest, total); ++step) {
    const at::Tensor places =
        at::where(lengths > step, firsts + (rows.reverse ? -step : step), total);
    states = NextStates(cell, rows.gates.index_select(0, places.clamp_max(total - 1)),
                        at::linear(states.hidden, layer.weight, layer.bias), states);
    all.hidden.index_copy_(0, places, states.hidden);
    if (all.memory.defined()) all.memory.index_copy_(0, places, states.memory);
  }
  const auto kept = [&](const at::Tensor& x) { return x.defined() ? x.slice(0, 0, total) : x; };
  return {kept(all.hidden), kept(all.memory)};
}

States Recur(const PlainLayer& layer, Cell cell, const Sequences& rows, const States& first,
             Workspace& /*workspace*/) {
  return rows.offsets.defined() ? RecurPacked(layer, cell, rows, first)
                                : RecurPadded(layer, cell, rows.gates, first);
}

std::vector<int32_t> LongestFirst(const int32_t* offsets, int64_t rows) {
  std::vector<int32_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](int32_t row) { return offsets[row + 1] - offsets[row]; });
  return order;
}

States Recur(const KernelLayer& layer, Cell cell, const Sequences& rows, const States& states,
             Workspace& workspace) {
  const kernels::MatrixLayout& layout = layer.matrices().layout;
  const at::Tensor& given = rows.gates;
  TORCH_CHECK(layout.precision != kernels::Precision::kInt8, "`weight` cannot be in int8");
  TORCH_CHECK(layout.outputs == given.size(-1) && layout.inputs == states.hidden.size(1),
              "`weight` does not fit `gates` of ", given.sizes());
  const at::Tensor gates = IsFloat32(given) && given.stride(-1) == 1 ? given : Dense(given);
  const States first = {Dense(states.hidden), Dense(states.memory)};
  const int64_t count = first.hidden.size(0);
  const auto* const offsets =
      rows.offsets.defined() ? rows.offsets.const_data_ptr<int32_t>() : nullptr;
  const std::vector<int32_t> order = LongestFirst(offsets, offsets ? count : 0);
  c10::DimVector sizes(gates.sizes());
  sizes.back() = layout.inputs;
  const auto blank = [&] {
    at::Tensor cells = workspace.Empty(sizes);
    if (offsets && offsets[count] < sizes.front()) cells.slice(0, offsets[count]).zero_();
    return cells;
  };
  const bool remembers = cell == Cell::kLstm;
  const States all = {blank(), remembers ? blank() : at::Tensor()};
  kernels::Fastest().recur({.cell = cell,
                            .given = FloatsOf(gates),
                            .step_stride = gates.stride(0),
                            .row_stride = gates.stride(1),
                            .offsets = offsets,
                            .order = order.data(),
                            .reverse = rows.reverse,
                            .weights = layer.ForGroup(0),
                            .first_hidden = FloatsOf(first.hidden),
                            .first_memory = FloatsOf(first.memory),
                            .hidden = all.hidden.data_ptr<float>(),
                            .memory = remembers ? all.memory.data_ptr<float>() : nullptr,
                            .steps = sizes.front(),
                            .rows = count,
                            .width = layout.inputs},
                           TorchThreads());
  return all;
}

void Check(const Sequences& rows, const States& first, int64_t gates_of_cell) {
  const at::Tensor& gates = rows.gates;
  const bool is_packed = rows.offsets.defined();
  TORCH_CHECK(gates.dim() == (is_packed ? 2 : 3) && gates.size(-1) % gates_of_cell == 0,
              "`gates` cannot have the shape ", gates.sizes());
  RequireRoom(gates.sizes());
  if (is_packed) RequireOffsets(rows.offsets, gates.size(0));
  const int64_t count = is_packed ? rows.offsets.size(0) - 1 : gates.size(1);
  TORCH_CHECK(!is_packed || count <= INT32_MAX, "`offsets` has too many rows");
  RequireSizes("hidden", first.hidden, {count, gates.size(-1) / gates_of_cell});
  RequireSizes("memory", first.memory, first.hidden.sizes());
}

bool IsReverse(Binder& binder) {
  const Argument* const given = binder.Find("reverse");
  if (given == nullptr) return false;
  const auto* const truth = std::get_if<bool>(&given->is);
  TORCH_CHECK(truth != nullptr, "`reverse` must be true or false");
  return *truth;
}

template <typename Layer>
Step RecurrentStep(Binder& binder, Layer layer) {
  // In the order of the enum.
  constexpr auto kCells = std::to_array<std::string_view>({"lstm", "gru", "tanh", "relu"});
  constexpr std::array kGatesOf = {4, 3, 1, 1};
  const size_t choice = binder.Choice("cell", kCells);
  const auto cell = static_cast<Cell>(choice);
  const bool remembers = cell == Cell::kLstm;
  const bool is_packed = binder.Find("offsets") != nullptr;
  const bool reverse = IsReverse(binder);
  TORCH_CHECK(is_packed || !reverse, "only packed rows take `reverse`");
  const int64_t exported =
      is_packed ? binder.Integer("longest", {.least = 1, .most = INT32_MAX}) : 0;
  return [cell, reverse, layer = std::move(layer), count = kGatesOf[choice],
          longest = std::max(exported, binder.target().longest), gates = binder.Input("gates"),
          offsets = binder.OptionalInput("offsets"), hidden = binder.Input("hidden"),
          memory = remembers ? binder.Input("memory") : Operand(),
          results = binder.Results(remembers ? 2 : 1)](Frame& frame) {
    const Sequences rows = {frame[gates].toTensor(), frame.Tensor(offsets), longest, reverse};
    const States first = {frame.Tensor(hidden), frame.Tensor(memory)};
    Check(rows, first, count);
    const States all = Recur(layer, cell, rows, first, frame.workspace());
    const c10::ScalarType type = rows.gates.scalar_type();
    frame.Set(results.front(), AsType(all.hidden, type));
    if (all.memory.defined()) frame.Set(results.back(), AsType(all.memory, type));
  };
}

}  // namespace

Step BindRecurrent(Binder& binder) {
  if (binder.target().uses_kernels) return RecurrentStep(binder, KernelLayer(binder, /*groups=*/1));
  return RecurrentStep(binder, PlainLayer(binder, /*groups=*/1));
}

}  // namespace lengthwise::graph
