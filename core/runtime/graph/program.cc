#include "core/runtime/graph/program.h"

#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"

#include "core/base/catching.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

[[noreturn]] void Blame(const std::string& title, const std::exception& error) {
  throw std::runtime_error(absl::StrCat(title, ": ", FromException(error).message()));
}

}  // namespace

Program::Program(const Block& block, const Target& target)
    : inputs_(block.inputs), slots_(block.slots) {
  for (const Call& call : block.calls) {
    try {
      Binder binder(call, target);
      Append({.step = BindOperator(binder), .last_uses = call.last_uses, .title = call.title});
      binder.RequireAllRead();
    } catch (const DamagedWeights&) {
      throw;
    } catch (const std::exception& error) {
      Blame(call.title, error);
    }
  }
  for (const Argument& output : block.outputs) outputs_.push_back(ToOperand(output, target));
}

void Program::Append(Instruction next) {
  if (instructions_.empty() || !JoinConvolutions(instructions_.back().step, next.step))
    return instructions_.push_back(std::move(next));
  Instruction& both = instructions_.back();
  both.last_uses.insert(both.last_uses.end(), next.last_uses.begin(), next.last_uses.end());
  absl::StrAppend(&both.title, ", or ", next.title);
}

Values Program::Run(Values inputs, Workspace& workspace) const {
  TORCH_CHECK(inputs.size() == inputs_, "a block takes ", inputs_, " inputs, got ", inputs.size());
  Frame frame(slots_, workspace);
  for (int slot = 0; slot < std::ssize(inputs); ++slot) frame.Set(slot, std::move(inputs[slot]));
  for (const Instruction& instruction : instructions_) {
    try {
      instruction.step(frame);
    } catch (const std::exception& error) {
      Blame(instruction.title, error);
    }
    for (const int slot : instruction.last_uses) frame.Set(slot, {});
  }
  Values outputs;
  outputs.reserve(outputs_.size());
  for (const Operand& output : outputs_) outputs.push_back(frame[output]);
  return outputs;
}

}  // namespace lengthwise::graph
