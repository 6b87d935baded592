// The builds of the kernels that the tests run, and threads to run them on.
#ifndef LENGTHWISE_TESTS_CORE_KERNELS_BUILDS_H_
#define LENGTHWISE_TESTS_CORE_KERNELS_BUILDS_H_

#include <string>
#include <vector>

#include "gtest/gtest.h"

#include "core/kernels/kernels.h"

namespace lengthwise::kernels {

// Those that this processor runs, and those of the rest that it can emulate.
std::vector<const Kernels*> Builds();

// Each call starts `count` threads.
Threads RealThreads(int count);

// Makes the calls on the caller's thread, last first, as a pool with no thread to spare might.
Threads ThreadsInTurn(int count);

// One thread, 2, 3 and 7 real ones, and 5 in turn.
std::vector<Threads> SomeThreads();

class BuildTest : public testing::TestWithParam<const Kernels*> {
 protected:
  static const Kernels& kernels() { return *GetParam(); }

  // The build whose bits this one must give. Only the baseline does not fuse a multiply and an add.
  static const Kernels& peer();
};

#define LENGTHWISE_TEST_EACH_BUILD(suite)                              \
  INSTANTIATE_TEST_SUITE_P(Builds, suite, testing::ValuesIn(Builds()), \
                           [](const auto& test) { return std::string(test.param->isa); })

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_TESTS_CORE_KERNELS_BUILDS_H_
