// One call of attention, with its heads apart.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_ATTENTION_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_ATTENTION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace lengthwise::graph {

// For a side of the window.
inline constexpr int64_t kUnlimited = -1;

// Terms of the scores that depend on how far a key is after its query. Each may be undefined. A
// table's middle entry is for a query's own key, and a distance past an end counts as that end's.
struct RelativeTables {
  at::Tensor bias;  // [heads or 1, distances]
  // [heads or 1, distances, width]. The query, or the key, is multiplied by them.
  at::Tensor query_vectors;
  at::Tensor key_vectors;

  bool any() const { return bias.defined() || query_vectors.defined() || key_vectors.defined(); }
};

struct AttentionCall {
  // [rows, positions, heads, width]. Neighbouring heads may share their keys and values.
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  // Either may be undefined. The mask is [rows, heads, queries, keys], and is added to the scores.
  // With offsets, the one row holds many, end to end.
  at::Tensor mask;
  at::Tensor offsets;
  RelativeTables relative;  // Only with offsets.
  int64_t before;           // How many keys a query sees before its own position,
  int64_t after;            // and after it.
  int64_t longest;
  double scale;
  bool has_flash;  // Whether the device runs flash attention.
};

// Gives the shape of `query`, with the values' width. It never waits for the device, and cells past
// the last offset may hold anything.
at::Tensor PlainAttention(const AttentionCall& call);

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_FUSED_ATTENTION_H_
