#include "core/kernels/scratch.h"

#include <cstddef>
#include <memory>
#include <new>
#include <vector>

namespace lengthwise::kernels {
namespace {

constexpr std::align_val_t kCacheLine{kLineWidth * sizeof(Word)};

#ifdef LENGTHWISE_EXACT_SCRATCH
constexpr int64_t kMostKeptWords = 0;
#else
// A task that needs more takes far longer than fresh pages do.
constexpr int64_t kMostKeptWords = 1 << 19;
#endif

struct Free {
  void operator()(void* memory) const { ::operator delete(memory, kCacheLine); }
};

struct Buffer {
  std::unique_ptr<void, Free> memory;
  int64_t words = 0;
};

struct Stack {
  std::vector<Buffer> buffers;
  size_t taken = 0;
};

thread_local Stack stack;

}  // namespace

Scratch::Scratch(int64_t words) {
  if (words == 0) return;
  Stack& own = stack;
  if (own.taken == own.buffers.size()) own.buffers.emplace_back();
  Buffer& buffer = own.buffers[own.taken];
  if (buffer.words < words) {
    buffer = {};
    buffer.memory.reset(::operator new(words * sizeof(Word), kCacheLine));
    buffer.words = words;
  }
  memory_ = buffer.memory.get();
  ++own.taken;
}

Scratch::~Scratch() {
  if (memory_ == nullptr) return;
  Stack& own = stack;
  Buffer& buffer = own.buffers[--own.taken];
  if (buffer.words > kMostKeptWords) buffer = {};
}

}  // namespace lengthwise::kernels
