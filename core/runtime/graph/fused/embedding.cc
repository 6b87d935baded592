// embedding: weight[ids] in `dtype`, plus `residual`. The table stays as narrow as it is stored.
#include <ATen/ops/embedding.h>

#include <algorithm>
#include <functional>

#include "core/runtime/graph/fused/matrices.h"
#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

struct Table {
  int64_t rows;
  int64_t width;
  std::function<void(int64_t id, float* row)> look_up;
};

template <typename Stored>
Table TableIn(const at::Tensor& weight) {
  const int64_t width = weight.size(1);
  return {weight.size(0), width,
          [weight, width, cells = weight.const_data_ptr<Stored>()](int64_t id, float* row) {
            std::copy_n(cells + id * width, width, row);
          }};
}

Table TableOf(const Target& target, const std::string& name) {
  if (target.linear_weights.contains(name)) {
    // It is tied to a layer, as in a language model, and reads the layer's copy if that is exact.
    const auto tied = Matrices::Of(target, name, /*groups=*/1);
    TORCH_CHECK(tied->layout.precision != kernels::Precision::kInt8, "`weight` cannot be in int8");
    if (tied->layout.precision != kernels::Precision::kInt16) {
      return {tied->layout.outputs, tied->layout.inputs,
              [tied](int64_t id, float* row) { tied->LookUp(id, row); }};
    }
  }
  const at::Tensor weight = target.weights.Plain(name, /*widens=*/false);
  TORCH_CHECK(weight.dim() == 2, "`weight` must have two axes");
  if (weight.scalar_type() == c10::kBFloat16) return TableIn<c10::BFloat16>(weight);
  if (weight.scalar_type() == c10::kHalf) return TableIn<c10::Half>(weight);
  return TableIn<float>(weight);
}

at::Tensor LookUp(const Table& table, const at::Tensor& given, const at::Tensor& residual,
                  Workspace& workspace) {
  TORCH_CHECK(at::isIntegralType(given.scalar_type(), /*includeBool=*/false),
              "`ids` must be integers");
  const at::Tensor ids = AsType(given, c10::kLong).contiguous();
  c10::DimVector sizes(ids.sizes());
  sizes.push_back(table.width);
  RequireSizes("residual", residual, sizes);
  at::Tensor output = workspace.Empty(sizes);
  auto* row = output.data_ptr<float>();
  const float* added = FloatsOf(residual);
  for (const int64_t id : std::span(ids.const_data_ptr<int64_t>(), ids.numel())) {
    TORCH_CHECK(id >= 0 && id < table.rows, "index out of range: ", id, " in a table of ",
                table.rows);
    table.look_up(id, row);
    if (added != nullptr) {
      std::transform(row, row + table.width, added, row, std::plus());
      added += table.width;
    }
    row += table.width;
  }
  return output;
}

}  // namespace

Step BindEmbedding(Binder& binder) {
  const Target& target = binder.target();
  const std::string name = binder.NameOfWeight("weight");
  const Operand ids = binder.Input("ids");
  const Operand residual = binder.OptionalInput("residual");
  const c10::ScalarType type = binder.Type("dtype");
  const int result = binder.Result();
  if (target.uses_kernels) {
    return [=, table = TableOf(target, name)](Frame& frame) {
      frame.Set(result, AsType(LookUp(table, frame[ids].toTensor(), Dense(frame.Tensor(residual)),
                                      frame.workspace()),
                               type));
    };
  }
  return [=, weight = target.weights.Plain(name, /*widens=*/false)](Frame& frame) {
    const at::Tensor rows = AsType(at::embedding(weight, frame[ids].toTensor()), type);
    frame.Set(result, residual.given() ? rows.add_(frame.Tensor(residual)) : rows);
  };
}

}  // namespace lengthwise::graph
