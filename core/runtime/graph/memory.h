// Memory on the CPU, for weights and for the results of fused operators.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_MEMORY_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_MEMORY_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "core/runtime/graph/room.h"

namespace lengthwise::graph {

inline void RequireRoom(at::IntArrayRef sizes) { RequireRoomFor({sizes.data(), sizes.size()}); }

// Hands out pieces of a few large blocks, on huge pages. Every batch reads all the weights, and
// with small pages the prefetcher stops at each.
class WeightArena {
 public:
  // Uninitialized float32 that starts on a cache line, and keeps its block alive.
  at::Tensor Allocate(int64_t floats);

 private:
  at::Tensor rest_;
  int64_t allocated_ = 0;
};

// Keeps the memory of one run for the next, since fresh pages cost more than many an operator. A
// block is free again once no tensor refers to it, on whichever thread the last one ends.
class Workspace {
 public:
  // These give uninitialized float32: contiguous, with dense `strides`, or in `like`'s order.
  at::Tensor Empty(at::IntArrayRef sizes);
  at::Tensor Empty(at::IntArrayRef sizes, at::IntArrayRef strides);
  at::Tensor EmptyLike(const at::Tensor& like);

  // `tensor` itself if nothing else can see it, so that it may be overwritten. Else EmptyLike.
  at::Tensor Reuse(const at::Tensor& tensor);

  // `tensor`, or a copy if it would keep a much larger block alive for as long as a caller holds
  // it.
  at::Tensor ForKeeping(const at::Tensor& tensor) const;

  // Gives up the largest blocks, until it holds no more than `bytes`.
  void Trim(int64_t bytes);

 private:
  struct Block {
    c10::Storage storage;
    int64_t capacity = 0;
  };

  at::Tensor Unshaped(at::IntArrayRef sizes);
  const Block* BlockOf(const at::Tensor& tensor) const;  // Null if it lies in none.

  std::vector<Block> blocks_;  // Smallest first.
};

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_MEMORY_H_
