#include "core/runtime/graph/room.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "core/annotation/dtype.h"
#include "core/base/resources.h"

namespace lengthwise::graph {
namespace {

thread_local int allocation_checkers = 0;

int64_t UsableBytes() {
  static const int64_t kUsable = UsableMemory();
  return kUsable;
}

class CheckingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (allocation_checkers > 0)
      RequireFreeBytes(static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX)));
    return inner_->allocate(bytes);
  }

  c10::DeleterFnPtr raw_deleter() const override { return inner_->raw_deleter(); }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    inner_->copy_data(to, from, bytes);
  }

 private:
  c10::Allocator* const inner_ = c10::GetCPUAllocator();
};

}  // namespace

void RequireRoomFor(std::span<const int64_t> sizes) {
  double count = 1;
  for (const int64_t size : sizes) count *= static_cast<double>(std::max<int64_t>(size, 1));
  TORCH_CHECK(count <= static_cast<double>(UsableBytes()), "a tensor of ", FormatDims(sizes),
              " would be out of memory: this process may use ", UsableBytes() >> 20, " MiB");
}

void RequireFreeBytes(int64_t bytes) {
  // Asking the system takes about a hundredth of the time that filling this much does.
  constexpr int64_t kBetweenChecks = int64_t{16} << 20;
  constexpr int64_t kLeastForTensor = 256;
  thread_local int64_t unchecked = 0;
  unchecked += std::clamp(bytes, kLeastForTensor, kBetweenChecks);
  if (unchecked < kBetweenChecks) return;
  unchecked = 0;
  const int64_t resident = ResidentMemory();
  TORCH_CHECK(bytes <= UsableBytes() - resident - kBetweenChecks, "another ", bytes >> 20,
              " MiB would be out of memory: this process has ", resident >> 20, " of the ",
              UsableBytes() >> 20, " MiB that it may use");
}

void InstallCheckingAllocator() {
  // Tensors refer to it until the process ends.
  static auto* const kAllocator = new CheckingAllocator();
  c10::SetCPUAllocator(kAllocator);
}

CheckedAllocations::CheckedAllocations() { ++allocation_checkers; }
CheckedAllocations::~CheckedAllocations() { --allocation_checkers; }

}  // namespace lengthwise::graph
