// attention: softmax(scale * query x key + mask) x value. Its tensors are [rows, positions, heads *
// width], as linear layers give and take them.
#include "core/runtime/graph/fused/attention.h"

#include <algorithm>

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
        uses_kernels_(binder.target().uses_kernels),
        has_flash_(binder.target().has_flash),
        result_(binder.Result()) {
    TORCH_CHECK(heads_ % key_heads_ == 0, "`key_heads` must divide `heads`");
    TORCH_CHECK(!mask_.given() || !offsets_.given(), "packed rows take no `mask`");
    longest_ = std::max(longest_, binder.target().longest);
  }

  void operator()(Frame& frame) const {
    const auto read = [&](const Operand& operand) {
      return WithLastAxisDense(frame.Tensor(operand));
    };
    const Tensors given = {read(query_), read(key_), read(value_), read(mask_),
                           frame.Tensor(offsets_)};
    Check(given);
    const bool fits = uses_kernels_ && IsFloat32(given.query);
    frame.Set(result_, fits ? ByKernel(given, frame.workspace()) : Plain(given));
  }

 private:
  struct Tensors {
    at::Tensor query;
    at::Tensor key;
    at::Tensor value;
    at::Tensor mask;
    at::Tensor offsets;
  };

  void Check(const Tensors& given) const {
    const auto& [query, key, value, mask, offsets] = given;
    TORCH_CHECK(query.dim() == 3 && key.dim() == 3 && value.dim() == 3 && query.size(2) > 0 &&
                    query.size(2) % heads_ == 0 && value.size(2) % key_heads_ == 0 &&
                    key.size(2) == query.size(2) / heads_ * key_heads_ &&
                    key.size(0) == value.size(0) && key.size(1) == value.size(1) &&
                    (key.size(0) == query.size(0) || key.size(0) == 1),
                "the shapes ", query.sizes(), ", ", key.sizes(), " and ", value.sizes(),
                " do not fit ", heads_, " heads with ", key_heads_, " of keys");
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
    if (mask.defined()) {
      job.mask = {FloatsOf(mask), StrideOrBroadcast(mask, 0), StrideOrBroadcast(mask, 1),
                  StrideOrBroadcast(mask, 2)};
    }
    if (offsets.defined()) Pack(job, offsets);
    if (output.numel() == 0) return output;
    // Each thread lays a head out, in whole lines, and has the scores of a few queries.
    const kernels::Threads threads = TorchThreads();
    RequireFreeBytes(std::min<int64_t>(threads.count, job.rows * heads_) * job.keys *
                     (job.key_width + width + 4 * kernels::kLineWidth) * int64_t{sizeof(float)});
    kernels::Fastest().attend(job, threads);
    return output;
  }

  at::Tensor Plain(const Tensors& given) const {
    return PlainAttention({.query = given.query.unflatten(2, {heads_, -1}),
                           .key = given.key.unflatten(2, {key_heads_, -1}),
                           .value = given.value.unflatten(2, {key_heads_, -1}),
                           .mask = given.mask,
                           .offsets = given.offsets,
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
  bool uses_kernels_;
  bool has_flash_;
  int result_;
};

}  // namespace

Step BindAttention(Binder& binder) { return Attention(binder); }

}  // namespace lengthwise::graph
