// attention: softmax(scale * query x key + mask) x value. Its tensors are [rows, positions, heads *
// width], as linear layers give and take them.
#include "core/runtime/graph/fused/attention.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <string_view>

#include "core/runtime/graph/fused/support.h"
#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

// The kernel takes any strides but the last, which saves copying from one product's output.
at::Tensor WithLastAxisDense(at::Tensor x) {
  return !x.defined() || x.size(-1) <= 1 || x.stride(-1) == 1 ? std::move(x) : x.contiguous();
}

int64_t StrideOrBroadcast(const at::Tensor& x, int64_t axis) {
  return x.size(axis) == 1 ? 0 : x.stride(axis);
}

kernels::Heads<const float> HeadsOf(const at::Tensor& x, int64_t heads) {
  return {FloatsOf(x), StrideOrBroadcast(x, 0), x.size(2) / heads, x.stride(1)};
}

// Makes `job`, which has one row, into the rows that lie end to end in it.
void Pack(kernels::Attention& job, const at::Tensor& offsets) {
  const int64_t total = job.queries;
  job.offsets = offsets.const_data_ptr<int32_t>();
  job.rows = offsets.size(0) - 1;
  job.keys = 0;
  for (int64_t row = 0; row < job.rows; ++row)
    job.keys = std::max<int64_t>(job.keys, job.offsets[row + 1] - job.offsets[row]);
  job.queries = job.keys;
  const int64_t stride = job.output.position_stride;
  std::fill(job.output.data + job.offsets[job.rows] * stride, job.output.data + total * stride,
            0.0F);
}

// Only a dense one is searched, which is how a batch with no padding has it.
bool AddsNothing(const at::Tensor& mask) {
  if (!mask.is_non_overlapping_and_dense()) return false;
  return std::all_of(FloatsOf(mask), FloatsOf(mask) + mask.numel(), [](float x) { return x == 0; });
}

// [heads, distances, width] becomes [heads, panels, width, kLineWidth].
at::Tensor InPanels(const at::Tensor& vectors) {
  const int64_t reach = vectors.size(1) / 2;
  const int64_t half = (reach / kernels::kLineWidth + 2) * kernels::kLineWidth;
  RequireFreeBytes(2 * vectors.size(0) * 2 * half * vectors.size(2) * int64_t{sizeof(float)});
  return vectors.index_select(1, at::arange(1 - half, half + 1).clamp(-reach, reach) + reach)
      .unflatten(1, {-1, kernels::kLineWidth})
      .mT()
      .contiguous();
}

// The relative tables of one call. For the kernel they are float32, with the vectors in panels.
class Relative {
 public:
  Relative(Binder& binder, int64_t heads)
      : tables_{Read(binder, "relative_bias", 2, heads), Read(binder, "query_vectors", 3, heads),
                Read(binder, "key_vectors", 3, heads)} {
    if (!binder.target().uses_kernels) return;
    auto& [bias, for_queries, for_keys] = tables_;
    bias = Dense(bias);
    if (for_queries.defined()) for_queries = InPanels(Dense(for_queries));
    if (for_keys.defined()) for_keys = InPanels(Dense(for_keys).flip(1));
  }

  const RelativeTables& tables() const { return tables_; }

  void RequireWidth(int64_t width) const {
    for (const at::Tensor* const vectors : {&tables_.query_vectors, &tables_.key_vectors}) {
      TORCH_CHECK(!vectors->defined() || vectors->size(2) == width,
                  "the relative vectors must be as wide as a head, which is ", width);
    }
  }

  void AddTo(kernels::Attention& job) const {
    const auto panels = [](const at::Tensor& x) -> kernels::RelativeVectors {
      if (!x.defined()) return {};
      return {FloatsOf(x), StrideOrBroadcast(x, 0), x.size(1)};
    };
    if (const at::Tensor& bias = tables_.bias; bias.defined())
      job.bias = {FloatsOf(bias), StrideOrBroadcast(bias, 0), bias.size(1) / 2};
    job.query_vectors = panels(tables_.query_vectors);
    job.key_vectors = panels(tables_.key_vectors);
  }

 private:
  static at::Tensor Read(Binder& binder, std::string_view name, int64_t axes, int64_t heads) {
    if (binder.Find(name) == nullptr) return {};
    // A weight that is read as a plain tensor is kept, which panels make needless.
    const bool is_laid_out = binder.target().uses_kernels && axes == 3;
    at::Tensor table = is_laid_out ? binder.target().weights.Stored(binder.NameOfWeight(name))
                                   : binder.OptionalWeight(name);
    TORCH_CHECK(table.is_floating_point() && table.dim() == axes && table.numel() > 0 &&
                    (table.size(0) == 1 || table.size(0) == heads) && table.size(1) % 2 == 1,
                "`", name, "` must be a floating-point table with ", axes, " axes, of 1 or ", heads,
                " heads and an odd number of distances, got ", table.sizes());
    return table;
  }

  RelativeTables tables_;
};

class Attention {
 public:
  explicit Attention(Binder& binder)
      : query_(binder.Input("query")),
        key_(binder.Input("key")),
        value_(binder.Input("value")),
        mask_(binder.OptionalInput("mask")),
        offsets_(binder.OptionalInput("offsets")),
        heads_(binder.Integer("heads", {.least = 1, .most = kLargestAttribute})),
        key_heads_(binder.Integer("key_heads", {.least = 1, .most = heads_}, heads_)),
        before_(binder.Integer("before", {.most = INT32_MAX}, kUnlimited)),
        after_(binder.Integer("after", {.most = INT32_MAX}, kUnlimited)),
        longest_(offsets_.given() ? binder.Integer("longest", {.least = 1, .most = INT32_MAX}) : 0),
        scale_(binder.Real("scale")),
        relative_(binder, heads_),
        uses_kernels_(binder.target().uses_kernels),
        uses_int16_(binder.target().uses_int16),
        has_flash_(binder.target().has_flash),
        result_(binder.Result()) {
    TORCH_CHECK(heads_ % key_heads_ == 0, "`key_heads` must divide `heads`");
    TORCH_CHECK(!mask_.given() || !offsets_.given(), "packed rows take no `mask`");
    if (relative_.tables().any()) {
      TORCH_CHECK(offsets_.given(), "only packed rows take relative tables");
      RequireTablesCover(binder.target().longest);
    }
    longest_ = std::max(longest_, binder.target().longest);
  }

  void operator()(Frame& frame) const {
    const auto read = [&](const Operand& operand) {
      return WithLastAxisDense(frame.Tensor(operand));
    };
    const Tensors given = {read(query_), read(key_), read(value_), read(mask_),
                           frame.Tensor(offsets_)};
    Check(given);
    if (uses_kernels_ && IsFloat32(given.query))
      return frame.Set(result_, ByKernel(given, frame.workspace()));
    if (!uses_kernels_ || !relative_.tables().any()) return frame.Set(result_, Plain(given));
    // Only the kernel reads tables that are laid out for it.
    const Tensors wide = {
        Dense(given.query), Dense(given.key), Dense(given.value), {}, given.offsets};
    frame.Set(result_, ByKernel(wide, frame.workspace()).to(given.query.scalar_type()));
  }

 private:
  struct Tensors {
    at::Tensor query;
    at::Tensor key;
    at::Tensor value;
    at::Tensor mask;
    at::Tensor offsets;
  };

  // What lies past a table's end was checked only as far as the export's longest row.
  void RequireTablesCover(int64_t length) const {
    TORCH_CHECK(length <= longest_, "its relative positions were exported for rows of up to ",
                longest_, ", not ", length, "; export the model again with that maximum length");
  }

  void Check(const Tensors& given) const {
    const auto& [query, key, value, mask, offsets] = given;
    TORCH_CHECK(query.dim() == 3 && key.dim() == 3 && value.dim() == 3 && query.size(2) > 0 &&
                    query.size(2) % heads_ == 0 && value.size(2) % key_heads_ == 0 &&
                    key.size(2) == query.size(2) / heads_ * key_heads_ &&
                    key.size(0) == value.size(0) && key.size(1) == value.size(1) &&
                    (key.size(0) == query.size(0) || key.size(0) == 1),
                "the shapes ", query.sizes(), ", ", key.sizes(), " and ", value.sizes(),
                " do not fit ", heads_, " heads with ", key_heads_, " of keys");
    relative_.RequireWidth(query.size(2) / heads_);
    RequireRoom(key.sizes());
    RequireRoom(value.sizes());
    if (mask.defined()) {
      const auto spans = [&](int axis, int64_t size) {
        return mask.size(axis) == size || mask.size(axis) == 1;
      };
      TORCH_CHECK(mask.dim() == 4 && spans(0, query.size(0)) && spans(1, heads_) &&
                      spans(2, query.size(1)) && mask.size(3) == key.size(1),
                  "`mask` cannot have the shape ", mask.sizes());
    }
    if (offsets.defined()) {
      TORCH_CHECK(query.size(0) == 1 && query.size(1) == key.size(1),
                  "packed rows must lie in one, with a key for each query");
      RequireOffsets(offsets, query.size(1));
    }
  }

  at::Tensor ByKernel(const Tensors& given, Workspace& workspace) const {
    const auto& [query, key, value, mask, offsets] = given;
    const int64_t width = value.size(2) / key_heads_;
    at::Tensor output = workspace.Empty({query.size(0), query.size(1), heads_ * width});
    const int64_t everything = query.size(1) + key.size(1);
    kernels::Attention job = {
        .query = HeadsOf(query, heads_),
        .key = HeadsOf(key, key_heads_),
        .value = HeadsOf(value, key_heads_),
        .output = {output.data_ptr<float>(), output.stride(0), width, output.stride(1)},
        .rows = query.size(0),
        .heads = heads_,
        .heads_per_key = heads_ / key_heads_,
        .queries = query.size(1),
        .keys = key.size(1),
        .key_width = query.size(2) / heads_,
        .value_width = width,
        .scale = static_cast<float>(scale_),
        .before = before_ == kUnlimited ? everything : before_,
        .after = after_ == kUnlimited ? everything : after_};
    if (mask.defined() && !AddsNothing(mask)) {
      job.mask = {FloatsOf(mask), StrideOrBroadcast(mask, 0), StrideOrBroadcast(mask, 1),
                  StrideOrBroadcast(mask, 2)};
    }
    if (offsets.defined()) Pack(job, offsets);
    const bool is_relative = relative_.tables().any();
    if (is_relative) RequireTablesCover(job.keys);
    relative_.AddTo(job);
    if (output.numel() == 0) return output;
    // Each thread lays a head out, in whole lines, and has the scores of a few queries.
    const kernels::Threads threads = TorchThreads();
    const int64_t terms = is_relative ? kernels::kRelativeQueriesAtOnce + kernels::kLineWidth : 0;
    RequireFreeBytes(std::min<int64_t>(threads.count, job.rows * heads_) * job.keys *
                     (job.key_width + width + terms + 4 * kernels::kLineWidth) *
                     int64_t{sizeof(float)});
    job.uses_int16 = uses_int16_;
    kernels::Fastest().attend(job, threads);
    return output;
  }

  at::Tensor Plain(const Tensors& given) const {
    return PlainAttention({.query = given.query.unflatten(2, {heads_, -1}),
                           .key = given.key.unflatten(2, {key_heads_, -1}),
                           .value = given.value.unflatten(2, {key_heads_, -1}),
                           .mask = given.mask,
                           .offsets = given.offsets,
                           .relative = relative_.tables(),
                           .before = before_,
                           .after = after_,
                           .longest = longest_,
                           .scale = scale_,
                           .has_flash = has_flash_})
        .flatten(2);
  }

  Operand query_;
  Operand key_;
  Operand value_;
  Operand mask_;
  Operand offsets_;
  int64_t heads_;
  int64_t key_heads_;
  int64_t before_;
  int64_t after_;
  int64_t longest_;
  double scale_;
  Relative relative_;
  bool uses_kernels_;
  bool uses_int16_;
  bool has_flash_;
  int result_;
};

}  // namespace

Step BindAttention(Binder& binder) { return Attention(binder); }

}  // namespace lengthwise::graph
