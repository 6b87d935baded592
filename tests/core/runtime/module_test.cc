#include <ATen/ops/conv1d.h>
#include <torch/csrc/jit/api/module.h>

#include <random>

#include "core/annotation/windows.h"
#include "lengthwise/ops.h"
#include "tests/core/runtime/tensors.h"

namespace lengthwise {
namespace {

using testing::ElementsAre;

// Self-attention with learned positions, and a mean: every output mixes every position.
TensorList Attend(const at::Tensor& x, const at::Tensor& mask, const at::Tensor& positions) {
  const at::Tensor h = x.add(positions.unsqueeze(-1).mul(0.3).sin());
  const at::Tensor scores =
      h.matmul(h.transpose(1, 2)).masked_fill(mask.eq(0).unsqueeze(1), -INFINITY);
  const at::Tensor mixed = scores.softmax(-1).matmul(h);
  return {mixed, mixed.mul(mask.unsqueeze(-1)).sum(1).div(mask.sum(1, /*keepdim=*/true))};
}

TEST(ModuleTest, BatchedEqualsAloneForAModelThatMixesPositions) {
  for (uint32_t seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const bool time_major = random() % 2 == 0;
    AnnotationSpec spec{.inputs = {Floats("x", time_major ? "(l_n, b, 4)" : "(b, l_n, 4)"),
                                   Derived("mask", Derive::kMask, "(b, l_n)"),
                                   Derived("positions", Derive::kPositions, "(b, l_n)")},
                        .outputs = {Floats("each", "(b, l_n, 4)"), Floats("mean", "(b, 4)")},
                        .lengths = {{.name = "l_n",
                                     .side = static_cast<Side>(random() % 2),
                                     .pad_multiple = 1 + random() % 4}}};
    spec.inputs[0].pad = {.values = {static_cast<Number>(random() % 3)}};
    const AnnotatedModule module = ModuleOf(spec, [&](const TensorList& in) {
      return Attend(time_major ? in[0].transpose(0, 1) : in[0], in[1], in[2]);
    });
    std::vector<TensorTree> items(1 + random() % 6);
    for (TensorTree& item : items)
      item["x"] = Random({1 + static_cast<int64_t>(random() % 12), 4}, random());
    const std::vector<TensorTree> results = Must(module.Run(items));
    for (size_t i = 0; i < items.size(); ++i) {
      const at::Tensor steps = Ramp(items[i]["x"].size(0)).unsqueeze(0);
      const TensorList alone = Attend(items[i]["x"].unsqueeze(0), steps.gt(0), steps.sub(1));
      ASSERT_TRUE(Near(results[i].at("each"), alone[0][0])) << "seed " << seed;
      ASSERT_TRUE(Near(results[i].at("mean"), alone[1][0])) << "seed " << seed;
    }
  }
}

TEST(ModuleTest, WindowsOfAStridedConvolutionJoinIntoOneLongRun) {
  const at::Tensor weight = Random({3, 1, 7}, 1);
  const auto convolve = [&](const at::Tensor& x) {
    return at::conv1d(x.unsqueeze(1), weight, {}, /*stride=*/3);
  };
  const AnnotatedModule module = ModuleOf(
      {.inputs = {Floats("wave", "(b, l_wave)")},
       .outputs = {Floats("frames", "(b, 3, l_frames)"), Floats("first", "(b)")},
       .lengths = {{.name = "l_wave",
                    .min = 7,
                    .max = 32,
                    .overflow = Overflow::kWindows,
                    .window = WindowSpec{.overlap = 8, .align = 3, .max_total = 200}},
                   {.name = "l_frames", .formula = "(l_wave - 7) // 3 + 1"}}},
      [&](const TensorList& in) { return TensorList{convolve(in[0]), in[0].select(1, 0)}; });
  std::vector<TensorTree> items;
  for (int64_t length = 7; length < 130; ++length)
    items.push_back({{"wave", Random({length}, length)}});
  const std::vector<TensorTree> results = Must(module.Run(items));
  for (size_t i = 0; i < items.size(); ++i) {
    ASSERT_TRUE(Near(results[i].at("frames"), convolve(items[i]["wave"].unsqueeze(0))[0]))
        << "length " << i + 7;
  }
  // An output with no length along the windows has one entry for each.
  EXPECT_THAT(Flat(Must(module.Run({{{{"wave", Ramp(70)}}}}))[0]["first"]), ElementsAre(1, 25, 40));
}

TEST(ModuleTest, WindowsAreThoseOfLocalAndOneForTheTail) {
  const LengthSpec length{.max = 10, .window = WindowSpec{.overlap = 3, .align = 2}};
  for (int64_t total = 10; total < 50; ++total) {
    const at::Tensor local =
        ops::Local(Ramp(total), {.kernel_width = 10, .stride = WindowStride(length)});
    const std::vector<Interval> windows = CutWindows(length, total);
    const bool leaves_tail = local[-1][-1].item<int64_t>() != total;
    ASSERT_EQ(windows.size(), local.size(0) + (leaves_tail ? 1 : 0)) << total;
    for (int64_t i = 0; i < local.size(0); ++i)
      EXPECT_TRUE(local[i].equal(Ramp(total).narrow(0, windows[i].start, windows[i].size)));
  }
}

// Repeats each row's last cell, but only once.
struct EdgePadder : Padder {
  absl::Status Fill(PaddedBatch& batch) const override {
    for (int64_t row = 0; row < batch.rows(); ++row) {
      for (const at::Tensor& gap : batch.Gaps(row)) gap[0].copy_(batch.Real(row)[-1]);
    }
    return absl::OkStatus();
  }
};

TEST(ModuleTest, AUsersPadderFillsTheGapsAndWhatItLeavesIsZero) {
  at::Tensor seen;
  const AnnotatedModule module =
      ModuleOf({.inputs = {Floats("x", "(b, l_n)")}, .outputs = {Floats("y", "(b, l_n)")}},
               [&](const TensorList& in) { return TensorList{seen = in[0].clone()}; },
               {.padders = {{"x", std::make_shared<EdgePadder>()}}});
  ASSERT_THAT(module.Run({{{{"x", Ramp(2)}}, {{"x", Ramp(4)}}}}), IsOk());
  EXPECT_THAT(Flat(seen), ElementsAre(1, 2, 2, 0, 1, 2, 3, 4));
}

TEST(ModuleTest, FaultsBecomeStatuses) {
  const AnnotationSpec spec{.inputs = {Floats("x", "(b, l_n, 2)")},
                            .outputs = {Floats("y", "(b)")}};
  const std::vector<TensorTree> items = {{{"x", Random({3, 2}, 0)}}};
  const AnnotatedModule squeezes =
      ModuleOf(spec, [](const TensorList& in) { return TensorList{in[0].sum()}; });
  EXPECT_THAT(squeezes.Run(items),
              Fails(absl::StatusCode::kInternal, "output 'y': expected the axes (b)"));
  EXPECT_THAT(squeezes.Run({{items[0], {{"x", Random({3, 5}, 0)}}}}),
              IsInvalid("item 1: input 'x': axis 1 must have size 2, got 5"));
  const AnnotatedModule throws =
      ModuleOf(spec, [](const TensorList& in) { return TensorList{in[0].view({7})}; });
  EXPECT_THAT(throws.Run(items), Fails(absl::StatusCode::kInternal, "invalid for input of size 6"));
}

TEST(ModuleTest, TorchScriptTakesAndGivesDictsByName) {
  torch::jit::Module script("Scaler");
  script.define(R"(
def forward(self, pair: Dict[str, Tensor], scale: Tensor):
    return {"difference": pair["a"] - pair["c"], "scaled": pair["a"] * scale}
)");
  const ScratchFile file;
  script.save(file.path());
  const AnnotatedModule module = Must(AnnotatedModule::Load(
      file.path(),
      Must(Annotation::Create(
          {.inputs = {Floats("pair.c", "(b, l_n)"), Floats("pair.a", "(b, l_n)"),
                      Floats("scale", "()")},
           .outputs = {Floats("scaled", "(b, l_n)"), Floats("difference", "(b, l_n)")}}))));
  const auto item = [](int64_t length, double scale) {
    return TensorTree{{"pair.a", Ramp(length)},
                      {"pair.c", Ramp(length).mul(3)},
                      {"scale", Ramp(1)[0].mul(scale)}};
  };
  std::vector<TensorTree> results = Must(module.Run({{item(2, 10), item(3, 5), item(1, 10)}}));
  EXPECT_THAT(Flat(results[0]["scaled"]), ElementsAre(10, 20));
  EXPECT_THAT(Flat(results[1]["scaled"]), ElementsAre(5, 10, 15));
  EXPECT_THAT(Flat(results[2]["difference"]), ElementsAre(-2));
}

}  // namespace
}  // namespace lengthwise
