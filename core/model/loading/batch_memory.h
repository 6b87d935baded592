// How large the batches of a model on the CPU may be, for the memory that there is. There the
// kernel ends a process before an allocation fails, so a batch cannot learn that by trying.
#ifndef LENGTHWISE_CORE_MODEL_LOADING_BATCH_MEMORY_H_
#define LENGTHWISE_CORE_MODEL_LOADING_BATCH_MEMORY_H_

#include <cstdint>
#include <functional>

#include "core/engine/shared_device.h"
#include "core/grouping/pricing.h"
#include "core/probing/samples.h"

namespace lengthwise {

struct BatchRoom {
  int workers = 1;
  int64_t max_elements = 1;  // Never less than the longest row.
};

// Where a batch is tried.
struct MemoryTrial {
  BatchRunner& runner;
  SharedDevice& device;
  std::function<void()> release_memory;  // What the module keeps would hide what it needs.
};

// Runs a long row, and returns as much of `wanted` as fits. `runner` is warm.
BatchRoom FitToMemory(const BatchRoom& wanted, const Signature& signature, const Pricing& pricing,
                      Samples& samples, const MemoryTrial& trial);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_LOADING_BATCH_MEMORY_H_
