// Attention in ATen. The operators for packed rows are private, so no graph stores their names.
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "core/runtime/graph/fused/attention.h"
#include "core/runtime/graph/fused/support.h"

namespace lengthwise::graph {
namespace {

// CUDA's kernels take heads whose width is a multiple of this.
constexpr int64_t kWidthStep = 8;

// They read this many bytes at once, and flash attention does not check that it may.
constexpr int64_t kAlignment = 16;

bool StartsAligned(const at::Tensor& x) {
  return reinterpret_cast<uintptr_t>(x.const_data_ptr()) % kAlignment == 0;
}

// A slice of a joined layer's output may start anywhere, and have any stride.
at::Tensor Aligned(const at::Tensor& x) {
  const auto is_whole = [&](int64_t cells) { return cells * x.element_size() % kAlignment == 0; };
  // No kernel reads heads of another width in place.
  if (!is_whole(x.size(3))) return x;
  const bool fits = StartsAligned(x) && std::ranges::all_of(x.strides().slice(0, 3), is_whole);
  return fits ? x : x.clone(c10::MemoryFormat::Contiguous);
}

AttentionCall AlignedForCuda(AttentionCall call) {
  for (at::Tensor* const x : {&call.query, &call.key, &call.value}) *x = Aligned(*x);
  // ATen mends a mask's strides itself.
  if (call.mask.defined() && !StartsAligned(call.mask)) call.mask = call.mask.clone();
  return call;
}

bool IsFullOrCausal(const AttentionCall& call) {
  return call.before == kUnlimited && (call.after == kUnlimited || call.after == 0);
}

// A head of keys or values for each of the queries'.
at::Tensor Unshared(const at::Tensor& x, const AttentionCall& call) {
  const int64_t copies = call.query.size(2) / x.size(2);
  return copies == 1 ? x : x.unsqueeze(3).expand({-1, -1, -1, copies, -1}).flatten(2, 3);
}

// [queries, keys], from the positions of each.
at::Tensor InWindow(const AttentionCall& call, const at::Tensor& queries, const at::Tensor& keys) {
  const at::Tensor ahead = keys - queries.unsqueeze(1);
  return ahead.ge(call.before == kUnlimited ? -INT32_MAX : -call.before) &
         ahead.le(call.after == kUnlimited ? INT32_MAX : call.after);
}

at::Tensor PaddedAttention(const AttentionCall& call) {
  at::Tensor key = call.key;
  // Softmax ignores what all keys share, so training lets that part drift until float32 cannot tell
  // the scores apart. The difference of 16-bit keys would round more than their scores do.
  if (IsFloat32(key)) key = key - key.slice(1, 0, 1);
  const bool is_causal = IsFullOrCausal(call) && call.after == 0 && !call.mask.defined();
  at::Tensor mask = call.mask;
  if (!is_causal && (call.before != kUnlimited || call.after != kUnlimited)) {
    const c10::TensorOptions options(key.device());
    const at::Tensor visible =
        InWindow(call, at::arange(call.query.size(1), options), at::arange(key.size(1), options));
    mask = mask.defined() ? at::where(visible, mask, -INFINITY) : visible;
  }
  return at::scaled_dot_product_attention(call.query.transpose(1, 2),
                                          Unshared(key, call).transpose(1, 2),
                                          Unshared(call.value, call).transpose(1, 2),
                                          mask.defined() ? std::optional(mask) : std::nullopt,
                                          /*dropout_p=*/0, is_causal, call.scale)
      .transpose(1, 2);
}

bool FitsFlash(const AttentionCall& call) {
  constexpr int64_t kWidest = 256;
  const int64_t width = call.query.size(3);
  return call.has_flash && IsNarrow(call.query.scalar_type()) && width == call.value.size(3) &&
         width <= kWidest;
}

at::Tensor FlashAttention(const AttentionCall& call) {
  // Told 1, it would take every row to have one cell, but a spare row has none.
  const int64_t longest = std::max<int64_t>(call.longest, 2);
  const auto side = [&](int64_t reach) -> std::optional<int64_t> {
    if (IsFullOrCausal(call)) return std::nullopt;
    return reach == kUnlimited ? longest : reach;
  };
  return std::get<0>(at::_flash_attention_forward(call.query[0], call.key[0], call.value[0],
                                                  call.offsets, call.offsets, longest, longest,
                                                  /*dropout_p=*/0, /*is_causal=*/call.after == 0,
                                                  /*return_debug_mask=*/false, call.scale,
                                                  side(call.before), side(call.after)))
      .unsqueeze(0);
}

at::Tensor EfficientAttention(const AttentionCall& call) {
  constexpr int64_t kCausalFromTopLeft = 1;
  return std::get<0>(at::_efficient_attention_forward(
      call.query, Unshared(call.key, call), Unshared(call.value, call), /*bias=*/std::nullopt,
      call.offsets, call.offsets, call.longest, call.longest, /*dropout_p=*/0,
      call.after == 0 ? kCausalFromTopLeft : 0, /*compute_log_sumexp=*/false, call.scale));
}

// Some of the queries or keys, [heads, cells, width], and their positions.
struct Cells {
  at::Tensor vectors;
  at::Tensor places;
};

at::Tensor WithRelativeTerms(at::Tensor scores, const RelativeTables& tables, const Cells& queries,
                             const Cells& keys) {
  if (!tables.any()) return scores;
  const at::Tensor ahead = (keys.places - queries.places.unsqueeze(1)).to(c10::kLong);
  const auto entries = [&](const at::Tensor& table) {
    const int64_t reach = table.size(1) / 2;
    return (ahead.clamp(-reach, reach) + reach).expand_as(scores);
  };
  const auto products = [](const Cells& cells, const at::Tensor& table) {
    return cells.vectors.matmul(AsType(table, cells.vectors.scalar_type()).mT());
  };
  if (const at::Tensor& table = tables.bias; table.defined())
    scores +=
        table.unsqueeze(1).expand({scores.size(0), scores.size(1), -1}).gather(2, entries(table));
  if (const at::Tensor& table = tables.query_vectors; table.defined())
    scores += products(queries, table).gather(2, entries(table));
  if (const at::Tensor& table = tables.key_vectors; table.defined())
    scores += products(keys, table).mT().gather(1, entries(table));
  return scores;
}

// Takes the queries a block at a time, with the keys that could lie in their rows and windows.
at::Tensor AttentionInBlocks(const AttentionCall& call) {
  constexpr int64_t kQueriesAtOnce = 512;
  const int64_t total = call.query.size(1);
  const c10::ScalarType type = c10::promoteTypes(call.query.scalar_type(), c10::kFloat);
  const auto by_head = [&](const at::Tensor& x) {
    return Unshared(x, call)[0].transpose(0, 1).to(type);
  };
  const at::Tensor query = by_head(call.query);
  const at::Tensor key = by_head(call.key);
  // A weight of zero would not keep another row's NaN out, so such values are counted apart.
  const at::Tensor is_wild = by_head(call.value).mul(0).isnan();
  const at::Tensor value = by_head(call.value).masked_fill(is_wild, 0);
  const at::Tensor places = at::arange(total, call.offsets.options());
  const at::Tensor rows =
      at::searchsorted(call.offsets, places, /*out_int32=*/true, /*right=*/true);
  const auto reach = [&](int64_t side) { return side == kUnlimited ? call.longest : side; };
  std::vector<at::Tensor> blocks;
  for (int64_t first = 0; first == 0 || first < total; first += kQueriesAtOnce) {
    const auto own = [&](const at::Tensor& x, int64_t axis) {
      return x.slice(axis, first, first + kQueriesAtOnce);
    };
    const auto near = [&](const at::Tensor& x, int64_t axis) {
      return x.slice(axis, std::max<int64_t>(first - reach(call.before), 0),
                     first + kQueriesAtOnce + reach(call.after));
    };
    const at::Tensor visible = InWindow(call, own(places, 0), near(places, 0)) &
                               own(rows, 0).unsqueeze(1).eq(near(rows, 0));
    const at::Tensor scores =
        WithRelativeTerms((own(query, 1) * call.scale).matmul(near(key, 1).mT()), call.relative,
                          {own(query, 1), own(places, 0)}, {near(key, 1), near(places, 0)});
    const at::Tensor mixed =
        at::where(visible, scores, -INFINITY).softmax(-1).matmul(near(value, 1));
    const at::Tensor sees_wild = visible.to(type).matmul(near(is_wild, 1).to(type)).gt(0);
    blocks.push_back(mixed.masked_fill(sees_wild, NAN));
  }
  return at::cat(blocks, 1).transpose(0, 1).unsqueeze(0).to(call.query.scalar_type());
}

}  // namespace

at::Tensor PlainAttention(const AttentionCall& call) {
  if (!call.offsets.defined())
    return PaddedAttention(call.query.is_cuda() ? AlignedForCuda(call) : call);
  const bool fits_cuda =
      call.query.is_cuda() && !call.relative.any() && call.query.scalar_type() != c10::kDouble &&
      call.query.size(3) % kWidthStep == 0 && call.value.size(3) % kWidthStep == 0;
  if (fits_cuda && FitsFlash(call)) return FlashAttention(AlignedForCuda(call));
  if (fits_cuda && IsFullOrCausal(call)) return EfficientAttention(AlignedForCuda(call));
  return AttentionInBlocks(call);
}

}  // namespace lengthwise::graph
