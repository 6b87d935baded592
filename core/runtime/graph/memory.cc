#include "core/runtime/graph/memory.h"

#include <ATen/ExpandUtils.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace lengthwise::graph {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;

// Far more than a model has alive at once. It bounds each search through the blocks.
constexpr size_t kMostBlocks = 256;

c10::Storage NewStorage(int64_t bytes) {
  RequireFreeBytes(bytes);
  const bool is_large = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_large ? kHugePage : kCacheLine, bytes) != 0)
    throw std::bad_alloc();
  if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
          c10::DataPtr(memory, memory, std::free, c10::kCPU)};
}

at::Tensor FloatsIn(c10::Storage storage) {
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                  c10::DispatchKeySet(c10::DispatchKey::CPU),
                                                  caffe2::TypeMeta::Make<float>());
}

}  // namespace

at::Tensor WeightArena::Allocate(int64_t floats) {
  constexpr int64_t kLineFloats = kCacheLine / sizeof(float);
  constexpr int64_t kLargestBlock = 16 * kHugePage / sizeof(float);
  const int64_t rounded = (floats + kLineFloats - 1) / kLineFloats * kLineFloats;
  if (!rest_.defined() || rest_.numel() < rounded) {
    // Blocks grow with the model, so that a small one holds no huge page.
    const int64_t size = std::max(rounded, std::min(4 * (allocated_ + rounded), kLargestBlock));
    rest_ = FloatsIn(NewStorage(size * int64_t{sizeof(float)}));
    rest_.unsafeGetTensorImpl()->set_sizes_contiguous({size});
  }
  at::Tensor piece = rest_.slice(0, 0, floats);
  rest_ = rest_.slice(0, rounded);
  allocated_ += rounded;
  return piece;
}

at::Tensor Workspace::Unshaped(at::IntArrayRef sizes) {
  RequireRoom(sizes);
  const int64_t bytes = c10::multiply_integers(sizes) * int64_t{sizeof(float)};
  const auto is_free = [](const Block& block) { return block.storage.use_count() == 1; };
  const auto large_enough = std::ranges::lower_bound(blocks_, bytes, {}, &Block::capacity);
  auto block = std::find_if(large_enough, blocks_.end(), is_free);
  if (block == blocks_.end()) {
    // The new block takes the place of the largest free one, or they would pile up as batches grow.
    const auto outgrown =
        std::find_if(std::make_reverse_iterator(large_enough), blocks_.rend(), is_free);
    if (outgrown != blocks_.rend()) blocks_.erase(std::prev(outgrown.base()));
    if (blocks_.size() == kMostBlocks) return FloatsIn(NewStorage(bytes));
    const int64_t capacity = bytes + bytes / 8 + kCacheLine;
    block = blocks_.insert(std::ranges::lower_bound(blocks_, capacity, {}, &Block::capacity),
                           {.storage = NewStorage(capacity), .capacity = capacity});
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  // No view may reach what an earlier batch left in the rest of the block.
  block->storage.set_nbytes(bytes);
  return FloatsIn(block->storage);
}

at::Tensor Workspace::Empty(at::IntArrayRef sizes) {
  at::Tensor tensor = Unshaped(sizes);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

at::Tensor Workspace::Empty(at::IntArrayRef sizes, at::IntArrayRef strides) {
  at::Tensor tensor = Unshaped(sizes);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

at::Tensor Workspace::EmptyLike(const at::Tensor& like) {
  if (like.is_contiguous()) return Empty(like.sizes());
  return Empty(like.sizes(), at::infer_dense_strides(like.sizes(), like.strides()));
}

const Workspace::Block* Workspace::BlockOf(const at::Tensor& tensor) const {
  const auto found = std::ranges::find_if(
      blocks_, [&](const Block& block) { return block.storage.is_alias_of(tensor.storage()); });
  return found == blocks_.end() ? nullptr : &*found;
}

at::Tensor Workspace::Reuse(const at::Tensor& tensor) {
  const bool is_unseen = tensor.use_count() == 1 && tensor.storage().use_count() == 2 &&
                         tensor.is_non_overlapping_and_dense() && BlockOf(tensor) != nullptr;
  return is_unseen ? tensor : EmptyLike(tensor);
}

at::Tensor Workspace::ForKeeping(const at::Tensor& tensor) const {
  const Block* const block = BlockOf(tensor);
  const auto bytes = static_cast<int64_t>(tensor.nbytes());
  return block != nullptr && block->capacity > 2 * bytes + kCacheLine ? tensor.clone() : tensor;
}

void Workspace::Trim(int64_t bytes) {
  const auto beyond = [&](const Block& block) { return (bytes -= block.capacity) < 0; };
  blocks_.erase(std::find_if(blocks_.begin(), blocks_.end(), beyond), blocks_.end());
}

}  // namespace lengthwise::graph
