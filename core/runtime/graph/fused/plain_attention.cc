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

// [..., queries, keys], from the positions of each.
at::Tensor InWindow(const AttentionCall& call, const at::Tensor& queries, const at::Tensor& keys) {
  const at::Tensor ahead = keys.unsqueeze(-2) - queries.unsqueeze(-1);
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

at::Tensor EfficientAttention(const AttentionCall& call,
                              const std::optional<at::Tensor>& bias = std::nullopt) {
  constexpr int64_t kCausalFromTopLeft = 1;
  return std::get<0>(at::_efficient_attention_forward(
      call.query, Unshared(call.key, call), Unshared(call.value, call), bias, call.offsets,
      call.offsets, call.longest, call.longest, /*dropout_p=*/0,
      call.after == 0 ? kCausalFromTopLeft : 0, /*compute_log_sumexp=*/false, call.scale));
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
    const at::Tensor scores = (own(query, 1) * call.scale).matmul(near(key, 1).mT());
    const at::Tensor mixed =
        at::where(visible, scores, -INFINITY).softmax(-1).matmul(near(value, 1));
    const at::Tensor sees_wild = visible.to(type).matmul(near(is_wild, 1).to(type)).gt(0);
    blocks.push_back(mixed.masked_fill(sees_wild, NAN));
  }
  return at::cat(blocks, 1).transpose(0, 1).unsqueeze(0).to(call.query.scalar_type());
}

// The entries of a relative table for keys that are so far `ahead` of their queries.
at::Tensor EntriesOf(const at::Tensor& table, const at::Tensor& ahead) {
  const int64_t reach = table.size(1) / 2;
  return ahead.clamp(-reach, reach) + reach;
}

// [heads or 1, ...], for `ahead` of any shape.
at::Tensor BiasAt(const AttentionCall& call, const at::Tensor& ahead) {
  const at::Tensor& table = call.relative.bias;
  return AsType(table, call.query.scalar_type())
      .index_select(1, EntriesOf(table, ahead).flatten())
      .unflatten(1, ahead.sizes());
}

// How many places the longest row can have, in whole steps of CUDA's kernels.
int64_t PlacesOf(const AttentionCall& call) {
  return (std::min(call.longest, call.query.size(1)) + kWidthStep - 1) / kWidthStep * kWidthStep;
}

bool FitsOneBias(const AttentionCall& call) {
  constexpr double kLargest = 1 << 26;
  const auto places = static_cast<double>(PlacesOf(call));
  return !call.relative.query_vectors.defined() && !call.relative.key_vectors.defined() &&
         IsFullOrCausal(call) &&
         places * places * static_cast<double>(call.query.size(2)) <= kLargest;
}

// Memory-efficient attention reads a bias by the places within a row, so all rows can share one.
// Yet it asks for the shape [1, heads, total, total], whose unread part must lie in memory too.
at::Tensor OneBias(const AttentionCall& call) {
  const int64_t size = PlacesOf(call);
  const int64_t total = call.query.size(1);
  const int64_t heads = call.query.size(2);
  const at::Tensor places = at::arange(size, call.offsets.options());
  const at::Tensor memory = call.query.new_empty({heads * size * size + total * (size + 1)});
  memory.narrow(0, 0, heads * size * size)
      .view({heads, size, size})
      .copy_(BiasAt(call, places - places.unsqueeze(1)));
  return memory.as_strided({1, heads, total, total}, {0, size * size, size, 1});
}

// Each row cut into tiles of queries. There are as many tiles as any rows of that total could need,
// so that nothing is read from the device. A spare place repeats the row's last cell.
struct Tiles {
  static constexpr int64_t kHeight = 32;

  explicit Tiles(const AttentionCall& call) {
    const at::Tensor offsets = call.offsets.to(c10::kLong);
    const int64_t total = call.query.size(1);
    const int64_t rows = offsets.size(0) - 1;
    const at::Tensor starts = offsets.slice(0, 0, rows);
    const at::Tensor counts = (offsets.slice(0, 1) - starts + (kHeight - 1)).div(kHeight, "floor");
    const at::Tensor ends = counts.cumsum(0);
    const auto count_to = [&](int64_t end) { return at::arange(end, offsets.options()); };
    const auto row_of = [&](const at::Tensor& row_ends, const at::Tensor& x) {
      return at::searchsorted(row_ends, x, /*out_int32=*/false, /*right=*/true).clamp_max(rows - 1);
    };
    // From a place among the tiles to that cell's place in the batch.
    const at::Tensor shifts = starts - (ends - counts) * kHeight;
    const at::Tensor tiles = count_to((total + (kHeight - 1) * std::min(rows, total)) / kHeight);
    const at::Tensor row = row_of(ends, tiles);
    const auto own = [&](const at::Tensor& x) { return x.index_select(0, row).unsqueeze(1); };
    last = (own(offsets.slice(0, 1)) - 1).clamp_min(0);
    queries = (count_to(tiles.size(0) * kHeight).view({-1, kHeight}) + own(shifts)).minimum(last);
    first = own(starts).minimum(last);
    const at::Tensor cells = count_to(total);
    places = (cells - shifts.index_select(0, row_of(offsets.slice(0, 1), cells)))
                 .clamp_max(queries.numel() - 1);
  }

  at::Tensor queries;  // [tiles, kHeight] cells
  at::Tensor first;    // [tiles, 1]: the first cell of the tile's row,
  at::Tensor last;     // and the last.
  at::Tensor places;   // [total]: where each cell is among `queries`.
};

// The cells of some tiles: [tiles, kHeight, 1] and [tiles, 1, keys].
struct Pairs {
  at::Tensor queries;
  at::Tensor keys;
};

// What the tables add to the scores.
class RelativeTerms {
 public:
  explicit RelativeTerms(const AttentionCall& call)
      : call_(call),
        of_queries_(Products(call.query, call.relative.query_vectors)),
        of_keys_(Products(Unshared(call.key, call), call.relative.key_vectors)) {}

  // [heads or 1, tiles, kHeight, keys]
  at::Tensor Of(const Pairs& pairs) const {
    const at::Tensor ahead = pairs.keys - pairs.queries;
    at::Tensor sum = call_.relative.bias.defined() ? BiasAt(call_, ahead) : at::Tensor();
    const auto add = [&](const at::Tensor& products, const at::Tensor& table,
                         const at::Tensor& cells) {
      if (!table.defined()) return;
      const at::Tensor entries = EntriesOf(table, ahead) + cells * table.size(1);
      const at::Tensor term =
          products.index_select(1, entries.flatten()).unflatten(1, ahead.sizes());
      sum = sum.defined() ? sum + term : term;
    };
    add(of_queries_, call_.relative.query_vectors, pairs.queries);
    add(of_keys_, call_.relative.key_vectors, pairs.keys);
    return sum;
  }

 private:
  // [heads, total * distances]
  static at::Tensor Products(const at::Tensor& cells, const at::Tensor& table) {
    if (!table.defined()) return {};
    return cells[0].transpose(0, 1).matmul(AsType(table, cells.scalar_type()).mT()).flatten(1);
  }

  const AttentionCall& call_;
  at::Tensor of_queries_;
  at::Tensor of_keys_;
};

// No row has a greater distance, so no cell need be multiplied by a vector for one.
AttentionCall WithoutFarVectors(AttentionCall call) {
  for (at::Tensor* const table : {&call.relative.query_vectors, &call.relative.key_vectors}) {
    if (!table->defined()) continue;
    const int64_t reach = std::min(table->size(1) / 2, PlacesOf(call));
    *table = table->narrow(1, table->size(1) / 2 - reach, 2 * reach + 1);
  }
  return call;
}

// Each tile is a row of padded attention, which has only its own row's keys and values.
at::Tensor AttentionInTiles(const AttentionCall& call) {
  constexpr int64_t kScoresAtOnce = int64_t{1} << 25;
  const Tiles tiles(call);
  const RelativeTerms terms(call);
  const int64_t heads = call.query.size(2);
  const at::Tensor places = at::arange(PlacesOf(call), tiles.first.options());
  const int64_t step = kScoresAtOnce / (heads * Tiles::kHeight * places.size(0)) + 1;
  const auto taken = [&](const at::Tensor& x, const at::Tensor& cells) {
    return Unshared(x[0].index_select(0, cells.flatten()).unflatten(0, cells.sizes()), call)
        .transpose(1, 2);
  };
  std::vector<at::Tensor> parts;
  for (int64_t tile = 0; tile < tiles.queries.size(0); tile += step) {
    const auto own = [&](const at::Tensor& x) { return x.slice(0, tile, tile + step); };
    const at::Tensor queries = own(tiles.queries);
    const at::Tensor wanted = own(tiles.first) + places;
    const at::Tensor keys = wanted.minimum(own(tiles.last));
    const at::Tensor visible = InWindow(call, queries, keys) & wanted.eq(keys).unsqueeze(1);
    const at::Tensor mask =
        at::where(visible, terms.Of({queries.unsqueeze(2), keys.unsqueeze(1)}), -INFINITY);
    parts.push_back(at::scaled_dot_product_attention(
                        taken(call.query, queries), taken(call.key, keys), taken(call.value, keys),
                        mask.transpose(0, 1), /*dropout_p=*/0, /*is_causal=*/false, call.scale)
                        .transpose(1, 2));
  }
  return at::cat(parts).flatten(0, 1).index_select(0, tiles.places).unsqueeze(0);
}

}  // namespace

at::Tensor PlainAttention(const AttentionCall& call) {
  if (!call.offsets.defined())
    return PaddedAttention(call.query.is_cuda() ? AlignedForCuda(call) : call);
  const bool fits_cuda = call.query.is_cuda() && call.query.scalar_type() != c10::kDouble &&
                         call.query.size(3) % kWidthStep == 0 &&
                         call.value.size(3) % kWidthStep == 0;
  if (call.relative.any() && call.query.size(1) > 0 && call.offsets.size(0) > 1) {
    return fits_cuda && FitsOneBias(call) ? EfficientAttention(AlignedForCuda(call), OneBias(call))
                                          : AttentionInTiles(WithoutFarVectors(call));
  }
  if (fits_cuda && FitsFlash(call)) return FlashAttention(AlignedForCuda(call));
  if (fits_cuda && IsFullOrCausal(call)) return EfficientAttention(AlignedForCuda(call));
  return AttentionInBlocks(call);
}

}  // namespace lengthwise::graph
