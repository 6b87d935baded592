// distinct_cells and take_cells, with which packed rows compute what they begin with only once.
//   the rows abc and abd  ->  kept [0, 1, 2, 5], places [0, 1, 2, 0, 1, 3]
// If no cell is shared both are empty, which take_cells reads as "every cell, where it is". So that
// case copies nothing, and is what a GPU always gets, since it needs no look at the values.
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

// Less than this is copied sooner than another thread would start.
constexpr int64_t kLeastFloatsForThread = int64_t{1} << 15;

// How many of `most` cells from `first` on have the bits of those from `second` on.
int64_t EqualCells(const at::Tensor& key, int64_t first, int64_t second, int64_t most) {
  if (key.numel() == 0) return most;
  const auto width = static_cast<int64_t>(key.nbytes()) / key.size(0);
  const auto* const bytes = static_cast<const std::byte*>(key.const_data_ptr());
  const std::byte* const start = bytes + first * width;
  return (std::mismatch(start, start + most * width, bytes + second * width).first - start) / width;
}

class DistinctCells {
 public:
  explicit DistinctCells(Binder& binder)
      : keys_(binder.Inputs("keys")),
        offsets_(binder.Input("offsets")),
        shared_(binder.Input("shared")),
        shares_(binder.target().uses_kernels),
        results_(binder.Results(2)) {
    TORCH_CHECK(!keys_.empty(), "`keys` must list at least one tensor");
  }

  void operator()(Frame& frame) const {
    std::vector<at::Tensor> keys;
    keys.reserve(keys_.size());
    for (const Operand& key : keys_) keys.push_back(frame[key].toTensor());
    const at::Tensor& offsets = frame[offsets_].toTensor();
    const at::Tensor& shared = frame[shared_].toTensor();
    Check(keys, offsets, shared);
    const std::vector<int64_t> counts =
        shares_ ? Confirmed(keys, offsets, shared.contiguous()) : std::vector<int64_t>();
    int64_t saved = 0;
    for (const int64_t count : counts) saved += count;
    const int64_t total = saved > 0 ? keys.front().size(0) : 0;
    const at::TensorOptions options = offsets.options().dtype(c10::kLong);
    const at::Tensor kept = at::empty({total - saved}, options);
    const at::Tensor places = at::empty({total}, options);
    if (saved > 0) Number(offsets, counts, kept, places);
    frame.Set(results_[0], kept);
    frame.Set(results_[1], places);
  }

 private:
  static void Check(std::span<const at::Tensor> keys, const at::Tensor& offsets,
                    const at::Tensor& shared) {
    for (const at::Tensor& key : keys) {
      TORCH_CHECK(key.dim() > 0 && key.size(0) == keys.front().size(0),
                  "`keys` must agree on their first axis, got ", key.sizes());
      RequireRoom(key.sizes());
    }
    RequireOffsets(offsets, keys.front().size(0));
    TORCH_CHECK(shared.scalar_type() == c10::kInt, "`shared` must be int32");
    RequireSizes("shared", shared, {offsets.size(0) - 1});
  }

  // For each row, as many of the cells that it may share as are indeed those of the row before.
  static std::vector<int64_t> Confirmed(std::span<at::Tensor> keys, const at::Tensor& offsets,
                                        const at::Tensor& shared) {
    const auto* const starts = offsets.const_data_ptr<int32_t>();
    std::vector<int64_t> counts(shared.numel());
    for (int64_t row = 1; row < shared.numel(); ++row) {
      const int32_t shorter =
          std::min(starts[row] - starts[row - 1], starts[row + 1] - starts[row]);
      counts[row] = std::clamp(shared.const_data_ptr<int32_t>()[row], 0, shorter);
      if (counts[row] == 0) continue;
      for (at::Tensor& key : keys) {
        key = key.resolve_conj().resolve_neg().contiguous();
        counts[row] = EqualCells(key, starts[row - 1], starts[row], counts[row]);
      }
    }
    return counts;
  }

  static void Number(const at::Tensor& offsets, std::span<const int64_t> counts,
                     const at::Tensor& kept, const at::Tensor& places) {
    const auto* const starts = offsets.const_data_ptr<int32_t>();
    auto* const cell_at = kept.data_ptr<int64_t>();
    auto* const place_of = places.data_ptr<int64_t>();
    int64_t cell = 0;
    int64_t place = 0;
    const auto keep_until = [&](int64_t end) {
      for (; cell < end; ++cell, ++place) {
        cell_at[place] = cell;
        place_of[cell] = place;
      }
    };
    for (size_t row = 1; row < counts.size(); ++row) {
      keep_until(starts[row]);
      std::copy_n(place_of + starts[row - 1], counts[row], place_of + cell);
      cell += counts[row];
    }
    keep_until(places.numel());
  }

  std::vector<Operand> keys_;
  Operand offsets_;
  Operand shared_;
  bool shares_;
  std::vector<int> results_;
};

// Whether each index of `axis` is one stretch of floats, as in a part of a linear layer's result.
bool HasDenseCells(const at::Tensor& x, int64_t axis) {
  return IsFloat32(x) && !x.is_neg() && x.numel() > 0 &&
         c10::multiply_integers(x.sizes().slice(0, axis)) == 1 && x.select(axis, 0).is_contiguous();
}

at::Tensor CopyCells(const at::Tensor& x, int64_t axis, std::span<const int64_t> cells,
                     at::Tensor taken) {
  struct Job {
    const float* from;
    float* to;
    std::span<const int64_t> cells;
    int64_t stride;
    int64_t width;
    int64_t parts;
  };
  const kernels::Threads threads = TorchThreads();
  Job job = {.from = FloatsOf(x),
             .to = taken.data_ptr<float>(),
             .cells = cells,
             .stride = x.stride(axis),
             .width = x.numel() / x.size(axis),
             .parts = std::clamp<int64_t>(taken.numel() / kLeastFloatsForThread, 1, threads.count)};
  const auto copy = [](void* given, int part) {
    const Job& own = *static_cast<Job*>(given);
    const int64_t count = std::ssize(own.cells);
    for (int64_t i = count * part / own.parts; i < count * (part + 1) / own.parts; ++i)
      std::copy_n(own.from + own.cells[i] * own.stride, own.width, own.to + i * own.width);
  };
  job.parts == 1 ? copy(&job, 0) : threads.run(static_cast<int>(job.parts), copy, &job);
  return taken;
}

class TakeCells {
 public:
  explicit TakeCells(Binder& binder)
      : input_(binder.Input("input")),
        cells_(binder.Input("cells")),
        axis_(binder.Integer("axis", {.most = kLargestAttribute})),
        refuses_nan_(binder.Choice("nan", kOnNan) == 1),
        uses_kernels_(binder.target().uses_kernels),
        result_(binder.Result()) {}

  void operator()(Frame& frame) const {
    const at::Tensor& x = frame[input_].toTensor();
    const at::Tensor& cells = frame[cells_].toTensor();
    TORCH_CHECK(axis_ < x.dim(), "`input` has no axis ", axis_);
    TORCH_CHECK(cells.scalar_type() == c10::kLong && cells.dim() == 1 && cells.is_contiguous(),
                "`cells` must be a vector of int64");
    if (cells.numel() == 0) return frame.Set(result_, x);
    TORCH_CHECK(x.device().is_cpu(), "`cells` must be empty on a GPU");
    c10::DimVector sizes(x.sizes());
    sizes[axis_] = cells.numel();
    RequireRoom(sizes);
    const std::span places(cells.const_data_ptr<int64_t>(), cells.numel());
    const auto [least, most] = std::ranges::minmax(places);
    TORCH_CHECK(least >= 0 && most < x.size(axis_), "`cells` must be from 0 to below ",
                x.size(axis_));
    const at::Tensor taken = uses_kernels_ && HasDenseCells(x, axis_)
                                 ? CopyCells(x, axis_, places, frame.workspace().Empty(sizes))
                                 : x.index_select(axis_, cells);
    // Attention weighs a later cell by 0, so that a NaN there reaches the cells that other rows
    // take. The engine runs a failed batch again in parts, until such a row shares with none.
    TORCH_CHECK(!refuses_nan_ || !taken.sum().isnan().item<bool>(),
                "a row has NaN in it, and so cannot share its first cells");
    frame.Set(result_, taken);
  }

 private:
  static constexpr auto kOnNan = std::to_array<std::string_view>({"keep", "fail"});

  Operand input_;
  Operand cells_;
  int64_t axis_;
  bool refuses_nan_;
  bool uses_kernels_;
  int result_;
};

}  // namespace

Step BindDistinctCells(Binder& binder) { return DistinctCells(binder); }

Step BindTakeCells(Binder& binder) { return TakeCells(binder); }

}  // namespace lengthwise::graph
