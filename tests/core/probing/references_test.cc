#include "core/probing/references.h"

#include "tests/core/probing/fixtures.h"

namespace lengthwise {
namespace {

const std::vector<Reference>& References() {
  static const std::vector<Reference> references = {
      {.inputs = {{"x", Tensor({3}, {1, 2, 4})}}, .outputs = {{"y", Tensor({3}, {1, 2, 4})}}}};
  return references;
}

ReferenceReport Compared(const std::function<double()>& shift,
                         const Signature& signature = ProbedSignature()) {
  FunctionRunner runner([&](const RowInBatch& row) { return Shifted(row, shift()); });
  return Must(CompareWithReferences(signature, ShapeGrid::Exact(signature), References(), runner,
                                    /*tolerance=*/1e-4));
}

Signature WithLength(const LengthSpec& length) {
  AnnotationSpec spec = ProbedSignature().spec;
  spec.lengths = {length};
  return Must(Signature::Create(spec));
}

TEST(ReferencesTest, AnswersMustBeWithinTheTolerance) {
  EXPECT_TRUE(Compared([] { return 3e-4; }).worst.acceptable());
  const ReferenceReport off = Compared([] { return 5e-4; });
  EXPECT_FALSE(off.worst.acceptable());
  EXPECT_EQ(off.worst.where, "on reference 1");
  EXPECT_TRUE(off.repeats);
}

TEST(ReferencesTest, OneThatAnEditedAnnotationChangesIsNamedAndNotUsed) {
  for (const LengthSpec& length :
       {LengthSpec{.name = "l_n", .max = 2},
        LengthSpec{.name = "l_n", .max = 2, .overflow = Overflow::kKeepHead},
        LengthSpec{.name = "l_n", .max = 64, .pad_multiple = 8}}) {
    const ReferenceReport report = Compared([] { return 9; }, WithLength(length));
    EXPECT_EQ(report.used, 0);
    EXPECT_THAT(report.unusable, testing::ElementsAre(testing::StartsWith("reference 1: ")));
    EXPECT_TRUE(report.worst.acceptable());
  }
}

TEST(ReferencesTest, ARandomModelIsToldFromAWrongOne) {
  EXPECT_FALSE(Compared([runs = 0]() mutable { return ++runs; }).repeats);
}

}  // namespace

}  // namespace lengthwise
