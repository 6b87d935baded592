#include "core/kernels/sharing.h"

#include <new>
#include <vector>

#include "core/kernels/scratch.h"
#include "tests/core/kernels/builds.h"

namespace lengthwise::kernels {
namespace {

TEST(SharingTest, RunsEachTaskOnce) {
  for (const Threads threads : SomeThreads()) {
    for (const int tasks : {0, 1, 2, 100}) {
      std::vector<int> runs(tasks);
      Share(threads, tasks, [&](int64_t task) { ++runs[task]; });
      EXPECT_EQ(runs, std::vector<int>(tasks, 1));
    }
  }
}

TEST(SharingTest, ThrowsOnTheCallingThread) {
  for (const Threads threads : SomeThreads())
    EXPECT_THROW(Share(threads, 9, [](int64_t) { throw std::bad_alloc(); }), std::bad_alloc);
}

TEST(SharingTest, KeepsSmallJobToOneThread) {
  const Threads unusable = {.count = 8, .run = nullptr};
  EXPECT_EQ(WorthUsing(unusable, 1e9).count, 8);
  int runs = 0;
  Share(WorthUsing(unusable, 1000), 5, [&](int64_t) { ++runs; });
  Share(unusable, 1, [&](int64_t) { ++runs; });
  EXPECT_EQ(runs, 6);
}

TEST(ScratchTest, GivesAlignedWordsThatDoNotOverlap) {
  for (const int64_t size : {5, 1000, 17, 1 << 20, 3}) {
    const Scratch outer(size);
    const Scratch none(0);
    const Scratch inner(size);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(inner.words()) % 64, 0);
    outer.words()[0] = outer.words()[size - 1] = 1;
    inner.words()[0] = inner.words()[size - 1] = 2;
    EXPECT_EQ(outer.words()[0] + outer.words()[size - 1], 2);
  }
}

}  // namespace
}  // namespace lengthwise::kernels
