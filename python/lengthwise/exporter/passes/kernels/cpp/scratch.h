// Working memory for a parallel region, which cannot allocate since no exception may leave it.
#ifndef LENGTHWISE_KERNELS_SCRATCH_H_
#define LENGTHWISE_KERNELS_SCRATCH_H_

#include <omp.h>

#include <cstdint>
#include <memory>

#include "kernels.h"
#include "span.h"

namespace lengthwise::kernels::LENGTHWISE_ISA {

// Uninitialized words for each thread, starting on a cache line.
class Scratch {
 public:
  explicit Scratch(int64_t words)
      : stride_(RoundUp(words, kLineWidth)),
        memory_(new uint32_t[stride_ * omp_get_max_threads() + kLineWidth]) {}

  // The calling thread's.
  template <typename T = Word>
  T* Own() const {
    const auto address = reinterpret_cast<intptr_t>(memory_.get());
    const int64_t skipped = (RoundUp(address, kLineWidth * sizeof(Word)) - address) / sizeof(Word);
    return reinterpret_cast<T*>(memory_.get() + skipped + stride_ * omp_get_thread_num());
  }

 private:
  int64_t stride_;
  std::unique_ptr<uint32_t[]> memory_;
};

}  // namespace lengthwise::kernels::LENGTHWISE_ISA

#endif  // LENGTHWISE_KERNELS_SCRATCH_H_
