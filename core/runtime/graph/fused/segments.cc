// segment_reduce: for each of the rows that lie end to end along the first axis, the sum, the
// largest or the least of its cells. An empty row gets 0, minus infinity or infinity.
#include <ATen/ops/segment_reduce.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

template <typename Combine>
at::Tensor ReduceRows(const at::Tensor& cells, const at::Tensor& offsets, float start,
                      const Combine& combine, Workspace& workspace) {
  c10::DimVector sizes(cells.sizes());
  sizes.front() = offsets.size(0) - 1;
  at::Tensor rows = workspace.Empty(sizes);
  const int64_t width = c10::multiply_integers(cells.sizes().slice(1));
  const auto* const ends = offsets.const_data_ptr<int32_t>();
  for (int64_t row = 0; row < sizes.front(); ++row) {
    float* const own = rows.data_ptr<float>() + row * width;
    std::fill_n(own, width, start);
    for (int64_t cell = ends[row]; cell < ends[row + 1]; ++cell)
      std::transform(own, own + width, FloatsOf(cells) + cell * width, own, combine);
  }
  return rows;
}

at::Tensor ReduceRows(std::string_view kind, const at::Tensor& cells, const at::Tensor& offsets,
                      Workspace& workspace) {
  if (kind == "sum") return ReduceRows(cells, offsets, 0, std::plus(), workspace);
  const auto larger = [](float best, float x) { return x > best || std::isnan(x) ? x : best; };
  const auto smaller = [](float best, float x) { return x < best || std::isnan(x) ? x : best; };
  return kind == "max" ? ReduceRows(cells, offsets, -INFINITY, larger, workspace)
                       : ReduceRows(cells, offsets, INFINITY, smaller, workspace);
}

}  // namespace

Step BindSegmentReduce(Binder& binder) {
  static constexpr auto kKinds = std::to_array<std::string_view>({"sum", "max", "min"});
  return [input = binder.Input("input"), offsets = binder.Input("offsets"),
          kind = kKinds[binder.Choice("kind", kKinds)], uses_kernels = binder.target().uses_kernels,
          result = binder.Result()](Frame& frame) {
    const at::Tensor cells = frame[input].toTensor().contiguous();
    const at::Tensor& ends = frame[offsets].toTensor();
    RequireOffsets(ends, cells.size(0));
    if (uses_kernels && IsFloat32(cells))
      return frame.Set(result, ReduceRows(kind, cells, ends, frame.workspace()));
    // The checks that `unsafe` skips would wait for the device.
    frame.Set(result, at::segment_reduce(cells, kind, /*lengths=*/{}, /*indices=*/{}, ends,
                                         /*axis=*/0, /*unsafe=*/true));
  };
}

}  // namespace lengthwise::graph
