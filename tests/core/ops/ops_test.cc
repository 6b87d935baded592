// What only C++ callers see: option structs, their defaults and the exception type. The Python
// tests beside this file cover the operations themselves.
#include "lengthwise/ops.h"

#include <vector>

#include "ATen/ops/arange.h"
#include "ATen/ops/tensor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace lengthwise::ops {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// 1, 2, 3 and so on.
at::Tensor Counting(int64_t rows, int64_t columns) {
  return at::arange(1, rows * columns + 1).view({rows, columns});
}

std::vector<int64_t> Values(const at::Tensor& tensor) {
  const at::Tensor flat = tensor.contiguous();
  return {flat.data_ptr<int64_t>(), flat.data_ptr<int64_t>() + flat.numel()};
}

TEST(OpsTest, PadsAfterBatchFirstRowsWithZerosByDefault) {
  const at::Tensor x = Counting(2, 2);
  const at::Tensor lengths = at::tensor({1, 2});
  EXPECT_THAT(Values(PadToLength(x, lengths, {3})), ElementsAre(1, 0, 0, 3, 4, 0));
  PadToLengthInPlace(x, lengths);
  EXPECT_THAT(Values(x), ElementsAre(1, 0, 3, 4));
}

TEST(OpsTest, PadsBeforeTimeFirstRows) {
  const PadOptions options = {.value = -1, .side = Side::kPre, .axes = {.batch = 1, .length = {0}}};
  EXPECT_THAT(Values(PadToLength(Counting(2, 2), at::tensor({1, 2}), {2}, options)),
              ElementsAre(-1, 2, 1, 4));
}

TEST(OpsTest, PacksUnsortedBatchFirstRowsByDefault) {
  const Packed packed = Pack(Counting(2, 3), at::tensor({1, 2}));
  EXPECT_THAT(Values(packed.data), ElementsAre(4, 1, 5));
  const Unpacked unpacked = Unpack(packed);
  EXPECT_THAT(Values(unpacked.values), ElementsAre(1, 0, 4, 5));
  EXPECT_THAT(Values(unpacked.lengths), ElementsAre(1, 2));
}

TEST(OpsTest, ReshapeLikeTakesWholeShapesByDefault) {
  EXPECT_THAT(ReshapeLike(Counting(2, 6), Counting(3, 4)).sizes(), ElementsAre(3, 4));
  EXPECT_THAT(ReshapeLike(Counting(2, 6), Counting(3, 2), {.begin = -1}).sizes(),
              ElementsAre(2, 3, 2));
}

TEST(OpsTest, DilocalCentersAWindowOnEveryElementByDefault) {
  EXPECT_THAT(Values(Dilocal(Counting(1, 2), {.kernel_width = 3})), ElementsAre(0, 1, 2, 1, 2, 0));
}

TEST(OpsTest, BadArgumentsThrowValueError) {
  EXPECT_THAT([] { Local(Counting(1, 3), {.kernel_width = 4}); },
              ThrowsMessage<c10::ValueError>(HasSubstr("at least 4 elements")));
}

}  // namespace
}  // namespace lengthwise::ops
