// Memory on the CPU, for weights and for the results of fused operators.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_MEMORY_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_MEMORY_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace lengthwise::graph {

// Throws unless so many elements of one byte would fit the memory that this process may use. An
// empty axis counts as one, so that no product of the others overflows and no loop over them is
// endless.
void RequireRoom(at::IntArrayRef sizes);

// For memory that is about to be taken. Throws if the process has no room left for it, since the
// system would grant it all the same, and kill the process as it is filled.
void RequireFreeBytes(int64_t bytes);

// While one exists, LibTorch calls RequireFreeBytes for each tensor that this thread makes on the
// CPU. The first puts an allocator in front of LibTorch's, which changes nothing for other threads.
class CheckedAllocations {
 public:
  CheckedAllocations();
  ~CheckedAllocations();

  CheckedAllocations(const CheckedAllocations&) = delete;
  CheckedAllocations& operator=(const CheckedAllocations&) = delete;
};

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
