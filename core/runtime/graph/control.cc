// The operators that run blocks: a loop over an axis, a branch, and a loop on a condition.
#include <ATen/ops/stack.h>

#include <memory>
#include <utility>

#include "core/runtime/graph/operators.h"
#include "core/runtime/graph/program.h"

namespace lengthwise::graph {
namespace {

constexpr int64_t kMostIterations = int64_t{1} << 20;

using Programs = std::shared_ptr<const std::vector<Program>>;

// One block for each of `outputs`, which say how many it returns. They are checked now, since the
// batches that are tried at load may never take a branch.
Programs BindBlocks(Binder& binder, size_t inputs, const std::vector<size_t>& outputs) {
  const std::vector<Block>& blocks = binder.Blocks(outputs.size());
  auto programs = std::make_shared<std::vector<Program>>();
  for (size_t i = 0; i < blocks.size(); ++i) {
    TORCH_CHECK(std::cmp_equal(blocks[i].inputs, inputs) && blocks[i].outputs.size() == outputs[i],
                "block ", i + 1, " must have ", inputs, " inputs and ", outputs[i], " outputs");
    programs->emplace_back(blocks[i], binder.target());
  }
  return programs;
}

Values Followed(Values values, const std::vector<Operand>& operands, const Frame& frame) {
  for (const Operand& operand : operands) values.push_back(frame[operand]);
  return values;
}

void SetEach(const std::vector<int>& results, Values values, Frame& frame) {
  for (size_t i = 0; i < results.size(); ++i) frame.Set(results[i], std::move(values[i]));
}

bool Holds(const c10::IValue& condition) {
  return condition.isTensor() ? condition.toTensor().is_nonzero() : condition.toScalar().toBool();
}

}  // namespace

// The block takes the states, one slice of each of `steps`, and `operands`. It returns the next
// states and then its outputs, which are stacked.
Step BindScan(Binder& binder) {
  const std::vector<Operand> first = binder.Inputs("states");
  const std::vector<Operand> steps = binder.Inputs("steps");
  const std::vector<Operand> operands = binder.Inputs("operands");
  const std::vector<int> results = binder.call().results;
  TORCH_CHECK(!steps.empty() && results.size() >= first.size(),
              "must have steps, and a result for each state");
  return [first, steps, results, operands,
          body = BindBlocks(binder, first.size() + steps.size() + operands.size(),
                            {results.size()})](Frame& frame) {
    const int64_t count = frame[steps.front()].toTensor().size(0);
    TORCH_CHECK(count <= kMostIterations, "has over ", kMostIterations, " steps");
    Values states = Followed({}, first, frame);
    std::vector<std::vector<at::Tensor>> histories(results.size() - first.size());
    for (int64_t step = 0; step < count; ++step) {
      for (const Operand& all : steps) states.emplace_back(frame[all].toTensor().select(0, step));
      states = body->front().Run(Followed(std::move(states), operands, frame), frame.workspace());
      for (size_t i = 0; i < histories.size(); ++i) {
        // A copy, or the workspace would have to search through a block for each step.
        histories[i].push_back(states[first.size() + i].toTensor().clone());
      }
      states.resize(first.size());
    }
    for (const std::vector<at::Tensor>& history : histories)
      states.emplace_back(at::stack(history));
    SetEach(results, std::move(states), frame);
  };
}

Step BindCond(Binder& binder) {
  const std::vector<int> results = binder.call().results;
  const std::vector<Operand> operands = binder.Inputs("operands");
  return [results, operands, condition = binder.Input("condition"),
          branches =
              BindBlocks(binder, operands.size(), {results.size(), results.size()})](Frame& frame) {
    const Program& branch = (*branches)[Holds(frame[condition]) ? 0 : 1];
    SetEach(results, branch.Run(Followed({}, operands, frame), frame.workspace()), frame);
  };
}

// Both blocks take the states and `operands`. The first says whether the second is to run again.
Step BindWhile(Binder& binder) {
  const std::vector<Operand> first = binder.Inputs("states");
  const std::vector<Operand> operands = binder.Inputs("operands");
  return [first, operands, results = binder.Results(first.size()),
          blocks =
              BindBlocks(binder, first.size() + operands.size(), {1, first.size()})](Frame& frame) {
    Values states = Followed({}, first, frame);
    const auto run = [&](const Program& block) {
      return block.Run(Followed(states, operands, frame), frame.workspace());
    };
    for (int64_t done = 0; Holds(run(blocks->front()).front()); ++done) {
      TORCH_CHECK(done < kMostIterations, "has not ended after ", kMostIterations, " rounds");
      states = run(blocks->back());
    }
    SetEach(results, std::move(states), frame);
  };
}

}  // namespace lengthwise::graph
