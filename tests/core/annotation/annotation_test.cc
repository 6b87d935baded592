#include <functional>
#include <map>

#include "core/annotation/checks.h"
#include "core/annotation/matching.h"
#include "core/annotation/windows.h"
#include "tests/core/fixtures.h"

namespace lengthwise {
namespace {

TEST(DTypeTest, HalfPrecisionValuesSurviveARoundTrip) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
      auto original = static_cast<uint16_t>(bits);
      const Number value = Load(dtype, reinterpret_cast<std::byte*>(&original));
      uint16_t stored = 0;
      Store(dtype, value, reinterpret_cast<std::byte*>(&stored));
      ASSERT_TRUE(stored == original || value != value) << DTypeName(dtype) << " " << bits;
    }
  }
  EXPECT_EQ(std::bit_cast<uint16_t>(static_cast<_Float16>(1)), 0x3C00);
  EXPECT_EQ(Bfloat16(-2).bits, 0xC000);
  EXPECT_FALSE(Holds(DType::kFloat16, 65520));
}

TEST(ShapeTest, ReadsEveryWayOfWritingOne) {
  for (const char* text :
       {"(b, l_tok, .x., m_h, 384)", " [B,L_tok, .x. ,M_h,384.0] ", "b, l_tok, .x., m_h, 384,"}) {
    EXPECT_EQ(FormatShape(Must(ParseShape(text))), "(b, l_tok, .x., m_h, 384)") << text;
  }
  EXPECT_THAT(ParseShape("(b, -1)"), IsInvalid("l_NAME for a length"));
  EXPECT_THAT(ParseShape("(b, tok)"), IsInvalid("'tok'"));
  EXPECT_THAT(ParseShape("(b,, 3)"), IsInvalid("''"));
}

absl::StatusOr<int64_t> Evaluate(const std::string& text, int64_t n) {
  const absl::StatusOr<Formula> formula = Formula::Parse(text, std::vector<std::string>{"l_n"});
  return formula.ok() ? formula->Evaluate(std::vector{n}) : formula.status();
}

TEST(FormulaTest, ComputesAsPythonDoes) {
  EXPECT_THAT(Evaluate("(l_n - 400) // 320 + 1", 16000), IsOkAndHolds(49));
  EXPECT_THAT(Evaluate("l_n // 2", -7), IsOkAndHolds(-4));
  EXPECT_THAT(Evaluate("l_n % 3", -7), IsOkAndHolds(2));
  EXPECT_THAT(Evaluate("l_n % -3", 7), IsOkAndHolds(-2));
  EXPECT_THAT(Evaluate("-(-l_n // 4)", 9), IsOkAndHolds(3));
  EXPECT_THAT(Evaluate("20 - 3 - 2 * l_n // 4", 5), IsOkAndHolds(15));
  EXPECT_THAT(Evaluate("max(1, min(L_n, 8, 9)) * 2", 30), IsOkAndHolds(16));
}

TEST(FormulaTest, SaysWhatIsWrong) {
  EXPECT_THAT(Evaluate("l_n / 2", 1), IsInvalid("//"));
  EXPECT_THAT(Evaluate("l_m + 1", 1), IsInvalid("did you mean 'l_n'"));
  EXPECT_THAT(Evaluate("(l_n + 1", 1), IsInvalid("')'"));
  EXPECT_THAT(Evaluate("3 // (l_n - 1)", 1), IsInvalid("divides by zero"));
  EXPECT_THAT(Evaluate("l_n * l_n", int64_t{1} << 40), IsInvalid("overflows"));
  EXPECT_THAT(Evaluate(std::string(500, '(') + "1", 1), IsInvalid("deep"));
}

struct BadSpec {
  std::function<void(AnnotationSpec&)> change;
  std::string path;
  std::string words;
};

TEST(SignatureTest, BlamesTheEntryThatCannotHold) {
  using Spec = AnnotationSpec;
  const auto windows = [](Spec& s, WindowSpec window) {
    s.lengths[0].overflow = Overflow::kWindows;
    s.lengths[0].window = window;
    s.outputs[0].shape = "(b, l_out)";
    s.lengths.push_back({.name = "l_out", .formula = "(l_n - 6) // 2 + 1"});
  };
  const std::vector<BadSpec> cases = {
      {[](Spec& s) { s.inputs.push_back(s.inputs[0]); }, "inputs/1/name", "listed twice"},
      {[](Spec& s) { s.inputs.push_back(Floats("x.y", "(b)")); }, "inputs/0/name",
       "both a tensor and"},
      {[](Spec& s) { s.inputs[0].shape = "(l_n, 2)"; }, "inputs/0/shape", "no batch axis"},
      {[](Spec& s) { s.inputs[0].shape = "(b, l_n, .., .y.)"; }, "inputs/0/shape", "two runs"},
      {[](Spec& s) { s.inputs[0].shape = "(b, l_n, 65536, 0, 65536)"; }, "inputs/0/shape",
       "integer axes make over"},
      {[](Spec& s) {
         s.inputs[0].shape = "(b, l_n, m_c)";
         s.lengths.push_back({.name = "m_c", .formula = "l_n + 1"});
       },
       "lengths/m_c", "no shape has the length"},
      {[](Spec& s) { s.inputs[0].range = {.min = 1, .max = 9}; }, "inputs/0/pad",
       "outside its range"},
      {[](Spec& s) { s.inputs[0].pad = {.values = {300}}; }, "inputs/0/pad", "does not fit int8"},
      {[](Spec& s) { s.inputs[0].pad = {.dims = {3}, .values = {1, 0, 0}}; }, "inputs/0/pad",
       "[2]"},
      {[](Spec& s) { s.inputs.push_back(Derived("m", Derive::kMask, "(b, l_k)")); },
       "inputs/1/shape", "no required input has l_k"},
      {[](Spec& s) { s.inputs.push_back(Derived("n", Derive::kBatchSizes)); }, "inputs/1/derive",
       "packed_steps"},
      {[](Spec& s) { s.outputs[0].shape = "(l_n)"; }, "outputs/0/shape", "b exactly once"},
      {[](Spec& s) { s.outputs[0].shape = "(b, l_new)"; }, "lengths/l_new/formula",
       "formula and from_output"},
      {[](Spec& s) { s.lengths[0].name = "l_m"; }, "lengths/l_m", "did you mean 'l_n'"},
      {[](Spec& s) { s.lengths[0].pad_to = 8; }, "lengths/l_n/pad_to", "below max"},
      {[](Spec& s) { s.lengths[0].keep_ends = KeepEnds(); }, "lengths/l_n/keep_ends", "keep_head"},
      {[](Spec& s) { s.layout = Layout::kPacked, s.inputs[0].shape = "(b, 2, l_n)"; },
       "inputs/0/shape", "packed"},
      {[&](Spec& s) { windows(s, {.overlap = 8, .align = 3, .max_total = 99}); },
       "lengths/l_n/window/align", "stride"},
      {[&](Spec& s) { windows(s, {.overlap = 2, .align = 2, .max_total = 99}); },
       "lengths/l_n/window/overlap", "gaps of 1"},
  };
  for (const BadSpec& bad : cases) {
    Spec spec{.inputs = {{.name = "x", .dtype = DType::kInt8, .shape = "(b, l_n, 2)"}},
              .outputs = {Floats("y", "(b)")},
              .lengths = {{.name = "l_n", .max = 20}}};
    ASSERT_THAT(Annotation::Create(spec), IsOk());
    bad.change(spec);
    const absl::Status status = Annotation::Create(spec).status();
    EXPECT_THAT(status, IsInvalid(bad.words));
    EXPECT_EQ(SpecPath(status), bad.path) << status;
  }
}

TEST(SignatureTest, ServingNeedsBoundsThatTheLibraryDoesNot) {
  AnnotationSpec spec{.inputs = {{.name = "ids", .dtype = DType::kInt64, .shape = "(b, l_n)"}},
                      .outputs = {Floats("y", "(b)")}};
  EXPECT_THAT(CheckServable(Must(Signature::Create(spec))), IsInvalid("needs range"));
  spec.inputs[0].range = {.min = 0, .max = 9};
  EXPECT_THAT(CheckServable(Must(Signature::Create(spec))), IsInvalid("{l_n: {max: N}}"));
  spec.lengths = {{.name = "l_n", .max = 4}};
  EXPECT_THAT(CheckServable(Must(Signature::Create(spec))), IsOk());
}

TEST(WindowsTest, CoverEveryCellOnceAndKeepTheirPromises) {
  for (const int64_t align : {1, 2, 5}) {
    const LengthSpec length{.max = 12, .window = WindowSpec{.overlap = 3, .align = align}};
    for (int64_t total = 1; total < 60; ++total) {
      const std::vector<Interval> windows = CutWindows(length, total);
      const std::vector<Interval> kept = MeetHalfway(windows);
      EXPECT_EQ(kept.back().end(), total);
      for (size_t i = 0; i < windows.size(); ++i) {
        EXPECT_TRUE(windows[i].start % align == 0 && windows[i].size <= 12);
        EXPECT_TRUE(kept[i].start >= windows[i].start && kept[i].end() <= windows[i].end());
        EXPECT_EQ(kept[i].start, i == 0 ? 0 : kept[i - 1].end());
        if (i > 0) EXPECT_GE(windows[i - 1].end() - windows[i].start, 3);
      }
    }
  }
}

using Texts = std::map<std::string, std::string>;

absl::StatusOr<std::string> OutputFor(const Texts& inputs, const std::string& output,
                                      const Texts& data, std::vector<LengthSpec> lengths = {}) {
  AnnotationSpec spec{.outputs = {Floats("out", output)}, .lengths = std::move(lengths)};
  for (const auto& [name, shape] : inputs) spec.inputs.push_back(Floats(name, shape));
  std::map<std::string, Shape> shapes;
  for (const auto& [name, shape] : data) shapes[name] = Must(ParseShape(shape));
  const absl::StatusOr<Signature> signature = Specialise(Must(Signature::Create(spec)), shapes);
  if (!signature.ok()) return signature.status();
  const Length& last = signature->lengths.back();
  return signature->outputs[0].spec.shape + (last.formula ? " " + last.spec.formula : "");
}

TEST(MatchingTest, OutputsFollowBySubstitution) {
  const Texts pair = {{"p", "(L_res, B, 3, M_h)"}, {"q", "(B, L_atm)"}, {"unused", "(B)"}};
  const Texts module = {{"p", "(l_1, b, .., m_1)"}, {"q", "(b, .q.)"}};
  EXPECT_THAT(OutputFor(module, "(b, .q., l_1, l_1, .., m_1)", pair),
              IsOkAndHolds("(b, l_atm, l_res, l_res, 3, m_h)"));
  EXPECT_THAT(OutputFor(module, "(m_h, b, m_new)", pair), IsOkAndHolds("(m_h_2, b, m_new)"));
  EXPECT_THAT(OutputFor({{"a", "(b, l_1)"}, {"c", "(b, l_2, ..)"}}, "(b, l_1, l_2, ..)",
                        {{"a", "(B, L_n)"}, {"c", "(B, L_n)"}}),
              IsOkAndHolds("(b, l_n, l_n)"));
}

TEST(MatchingTest, AFormulaIsRewrittenAndItsLabelKeptApart) {
  EXPECT_THAT(OutputFor({{"x", "(b, l_in)"}}, "(b, l_out)", {{"x", "(B, L_out)"}},
                        {{.name = "l_out", .formula = "l_in // 2"}}),
              IsOkAndHolds("(b, l_out_2) l_out // 2"));
}

TEST(MatchingTest, RefusesConflicts) {
  const auto match = [](const std::string& module, const std::string& data) {
    return OutputFor({{"x", module}}, "(b)", {{"x", data}});
  };
  EXPECT_THAT(match("(b, l_1, l_1)", "(B, L_h, L_w)"),
              IsInvalid("l_1 stands for (l_w), but earlier for (l_h)"));
  EXPECT_THAT(match("(b, l_1, 5)", "(B, L_h, 6)"), IsInvalid("axis 2 must be 5, got 6"));
  EXPECT_THAT(match("(b, m_1)", "(B, L_h)"), IsInvalid("axis 1 must be m_1, got l_h"));
  EXPECT_THAT(match("(b, l_1)", "(B, L_h, 2)"), IsInvalid("expected 2 axes, got 3"));
  EXPECT_THAT(OutputFor({{"wave", "(b)"}}, "(b)", {{"waves", "(B)"}}),
              IsInvalid("did you mean 'waves'"));
}

}  // namespace
}  // namespace lengthwise
