#include "core/runtime/graph/operators.h"

#include <array>
#include <utility>

namespace lengthwise::graph {
namespace {

// Stored graphs call these for ever. A change is a new argument, whose absence means what was.
constexpr auto kOwnOperators = std::to_array<std::pair<std::string_view, Step (*)(Binder&)>>({
    {"activation", BindActivation},
    {"attention", BindAttention},
    {"cond", BindCond},
    {"convolution", BindConvolution},
    {"distinct_cells", BindDistinctCells},
    {"embedding", BindEmbedding},
    {"expert_linear", BindExpertLinear},
    {"linear", BindLinear},
    {"mask", BindMask},
    {"max_pool", BindMaxPool},
    {"norm", BindNorm},
    {"recurrent", BindRecurrent},
    {"rotary", BindRotary},
    {"scan", BindScan},
    {"segment_reduce", BindSegmentReduce},
    {"take_cells", BindTakeCells},
    {"while", BindWhile},
});

}  // namespace

Step BindOperator(Binder& binder) {
  const std::string& op = binder.call().op;
  for (const auto& [name, bind] : kOwnOperators) {
    if (name == op) return bind(binder);
  }
  if (Step step = BindNumber(binder)) return step;
  TORCH_CHECK(
      IsAllowedAten(op),
      "no graph may call that operator; if a later release exported it, upgrade Lengthwise");
  return BindAten(binder);
}

}  // namespace lengthwise::graph
