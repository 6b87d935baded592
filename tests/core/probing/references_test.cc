#include "core/probing/references.h"

#include "tests/core/probing/fixtures.h"

namespace lengthwise {
namespace {

const std::vector<Reference>& References() {
  static const std::vector<Reference> references = {
      {.inputs = {{"x", Tensor({3}, {1, 2, 4})}}, .outputs = {{"y", Tensor({3}, {1, 2, 4})}}}};
  return references;
}

bool IsGross(const std::function<double()>& shift, const Signature& signature = ProbedSignature()) {
  FunctionRunner runner([&](const RowInBatch& row) { return Shifted(row, shift()); });
  return Must(FindGrossError(signature, ShapeGrid::Exact(signature), References(), runner,
                             /*tolerance=*/1e-4))
      .has_value();
}

Signature WithLength(const LengthSpec& length) {
  AnnotationSpec spec = ProbedSignature().spec;
  spec.lengths = {length};
  return Must(Signature::Create(spec));
}

TEST(ReferencesTest, OnlyAnswersThatAreFarOffAreGross) {
  EXPECT_FALSE(IsGross([] { return 0.39; }));
  EXPECT_TRUE(IsGross([] { return 0.41; }));
}

TEST(ReferencesTest, AnEditedAnnotationOrARandomModelIsNoError) {
  const auto far_off = [] { return 9; };
  EXPECT_FALSE(IsGross(far_off, WithLength({.name = "l_n", .max = 2})));
  EXPECT_FALSE(
      IsGross(far_off, WithLength({.name = "l_n", .max = 2, .overflow = Overflow::kKeepHead})));
  EXPECT_FALSE(IsGross(far_off, WithLength({.name = "l_n", .max = 64, .pad_multiple = 8})));
  EXPECT_FALSE(IsGross([runs = 0]() mutable { return ++runs; }));
}

TEST(ReferencesTest, UnderAnotherPyTorchTheyMustAgreeClosely) {
  FunctionRunner runner([](const RowInBatch& row) { return Shifted(row, 0.001); });
  EXPECT_THAT(CheckReferences(ProbedSignature(), References(), runner, 1e-3), IsOk());
  EXPECT_THAT(CheckReferences(ProbedSignature(), References(), runner, 1e-4),
              IsInvalid("on reference 1"));
  EXPECT_THAT(CheckReferences(ProbedSignature(), {}, runner, 1e-3),
              IsInvalid("no reference.jsonl"));
}

}  // namespace

}  // namespace lengthwise
