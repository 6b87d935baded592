#include "core/probing/check.h"

#include <cmath>
#include <optional>

#include "absl/status/status_macros.h"

#include "tests/core/probing/fixtures.h"

namespace lengthwise {
namespace {

using testing::HasSubstr;

Pricing PricingOf(const Signature& signature) {
  return MakePricing({}, signature, ShapeGrid::Exact(signature),
                     std::make_shared<LearnedCostModel>());
}

absl::StatusOr<CheckReport> CheckModel(FunctionRunner::Function model,
                                       const Signature& signature = ProbedSignature()) {
  FunctionRunner runner(std::move(model));
  const Pricing pricing = PricingOf(signature);
  ABSL_ASSIGN_OR_RETURN(Samples samples, Samples::Find(signature, pricing, {}, runner));
  return Check({.signature = signature,
                .pricing = pricing,
                .exact = runner,
                .serving = runner,
                .tolerance = 1e-4},
               samples);
}

Verdict VerdictOnShift(const std::function<double(const RowInBatch&)>& shift) {
  return Must(CheckModel([&](const RowInBatch& row) { return Shifted(row, shift(row)); })).verdict;
}

TEST(CheckTest, TellsTheWaysOfBeingWrongApart) {
  int runs = 0;
  EXPECT_EQ(VerdictOnShift([](const RowInBatch& row) { return row.padding * 1e-7; }),
            Verdict::kAgrees);
  EXPECT_EQ(VerdictOnShift([](const RowInBatch& row) { return row.padding == 1 ? 0.01 : 0; }),
            Verdict::kPaddingLeaks);
  EXPECT_EQ(VerdictOnShift([](const RowInBatch& row) { return row.padding > 60 ? NAN : 0; }),
            Verdict::kPaddingLeaks);
  EXPECT_EQ(VerdictOnShift([](const RowInBatch& row) { return row.batch_rows; }),
            Verdict::kRowsInteract);
  EXPECT_EQ(VerdictOnShift([&](const RowInBatch&) { return ++runs; }), Verdict::kNotRepeatable);
}

TEST(CheckTest, RoundingIsForgivenInTheTinyAnswerOfAQuietRow) {
  EXPECT_EQ(VerdictOnShift([](const RowInBatch& row) { return row.batch_rows * 1e-7; }),
            Verdict::kAgrees);
}

TEST(CheckTest, AModelThatTakesSharedCellsIsTriedOnRowsThatBeginAlike) {
  const Signature signature =
      Must(Signature::Create({.inputs = {Floats("x", "(b, l_n)"), Derived("n", Derive::kShared)},
                              .outputs = {Floats("y", "(b, l_n)")},
                              .lengths = {{.name = "l_n", .max = 64}},
                              .layout = Layout::kPacked}));
  const auto verdict = [&](double error) {
    const auto model = [&](const RowInBatch& row) { return Shifted(row, row.shared * error); };
    return Must(CheckModel(model, signature)).verdict;
  };
  EXPECT_EQ(verdict(0), Verdict::kAgrees);
  EXPECT_EQ(verdict(0.01), Verdict::kRowsInteract);
}

TEST(CheckTest, AModelThatFailsAtALegalLengthIsAnError) {
  const auto model = [](const RowInBatch& row) -> absl::StatusOr<HostTensor> {
    if (row.values.size() > 40) return absl::InternalError("too long");
    return Shifted(row, 0);
  };
  EXPECT_THAT(CheckModel(model).status().message(), HasSubstr("set min and max"));
}

TEST(CheckTest, SamplesSayWhyRandomValuesDoNotSuit) {
  const Signature signature = ProbedSignature();
  FunctionRunner runner([](const RowInBatch& row) { return Shifted(row, NAN); });
  const Samples samples = Must(Samples::Find(signature, PricingOf(signature), {}, runner));
  EXPECT_EQ(samples.source(), Samples::Source::kNone);
  EXPECT_THAT(samples.unsuited(), HasSubstr("answer NaN"));
}

TEST(CheckTest, ALostDeviceIsNoVerdictOnTheModel) {
  const auto lost = [](const RowInBatch&) { return DeviceLostError("lost"); };
  EXPECT_EQ(FaultOf(CheckModel(lost).status()), BatchFault::kDeviceLost);
}

// A classifier, or with `each_cell` a tagger, which gives the wrong label wherever `is_wrong`.
Verdict VerdictOnLabels(bool each_cell, const std::function<bool(const RowInBatch&)>& is_wrong) {
  const auto model = [&](const RowInBatch& row) {
    const int64_t cells = each_cell ? std::ssize(row.values) : 1;
    const std::vector<double> labels(cells, is_wrong(row) ? 1 : 0);
    return Tensor(each_cell ? Dims{cells} : Dims{}, labels, DType::kInt64);
  };
  return Must(CheckModel(model, ProbedSignature(DType::kInt64, each_cell ? "(b, l_n)" : "(b)")))
      .verdict;
}

// True for the first row that has over `padding`, and never again: as if rounding had tipped it.
auto OnlyOnce(int64_t padding) {
  return [padding, tipped = false](const RowInBatch& row) mutable {
    return row.padding > padding && row.values.size() > 4 && !std::exchange(tipped, true);
  };
}

TEST(CheckTest, ANearTieIsForgiven) {
  EXPECT_EQ(VerdictOnLabels(/*each_cell=*/false, OnlyOnce(0)), Verdict::kAgrees);
}

TEST(CheckTest, OneRowThatIsWhollyWrongIsNot) {
  EXPECT_EQ(VerdictOnLabels(/*each_cell=*/true, OnlyOnce(0)), Verdict::kPaddingLeaks);
}

TEST(CheckTest, NorIsAClassThatTheMostPaddingAlwaysChanges) {
  const auto most_padded = [](const RowInBatch& row) { return row.padding == 63; };
  EXPECT_EQ(VerdictOnLabels(/*each_cell=*/false, most_padded), Verdict::kPaddingLeaks);
}

}  // namespace

}  // namespace lengthwise
