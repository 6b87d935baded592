// A block, ready to run.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_PROGRAM_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_PROGRAM_H_

#include <string>
#include <vector>

#include "core/runtime/graph/binder.h"

namespace lengthwise::graph {

using Values = std::vector<c10::IValue>;

// Both methods throw, with the call at fault at the start of the message.
class Program {
 public:
  Program(const Block& block, const Target& target);

  // Each value is freed after its last use. Thread-safe.
  Values Run(Values inputs, Workspace& workspace) const;

 private:
  struct Instruction {
    Step step;
    std::vector<int> last_uses;
    std::string title;
  };

  void Append(Instruction next);

  size_t inputs_;
  int slots_;
  std::vector<Instruction> instructions_;
  std::vector<Operand> outputs_;
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_PROGRAM_H_
