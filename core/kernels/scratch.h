// Working memory that a thread keeps from one job to the next.
#ifndef LENGTHWISE_CORE_KERNELS_SCRATCH_H_
#define LENGTHWISE_CORE_KERNELS_SCRATCH_H_

#include <cstdint>

#include "core/kernels/kernels.h"

namespace lengthwise::kernels {

// Uninitialized words that start on a cache line. It must be a local variable, or part of one,
// since a thread gives its buffers back in the reverse order of taking them.
class Scratch {
 public:
  // Throws bad_alloc. With no words, the pointers are null.
  explicit Scratch(int64_t words);
  ~Scratch();

  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[gnu::always_inline]] Word* words() const { return static_cast<Word*>(memory_); }
  [[gnu::always_inline]] float* floats() const { return static_cast<float*>(memory_); }

 private:
  void* memory_ = nullptr;
};

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_CORE_KERNELS_SCRATCH_H_
