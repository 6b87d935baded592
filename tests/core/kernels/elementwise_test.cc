// Activations and rotary embeddings, in every build.
#include <cfloat>
#include <cmath>

#include "tests/core/kernels/builds.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {
namespace {

Values Activate(const Kernels& kernels, Activation activation, const Values& input) {
  Values output(input.size(), kUnwritten);
  kernels.activate(activation, input.data(), nullptr, output.data(), input.size());
  return output;
}

Exact PlainActivations(Activation activation, const Values& input) {
  Exact exact;
  for (const float x : input) exact.push_back(Activated(activation, x));
  return exact;
}

// Of both signs, from the least normal float to the largest, and closely where the curves bend.
Values EveryMagnitude() {
  Values values = {0, -0.0F, kNan, FLT_MAX, -FLT_MAX};
  for (int i = -126 * 8; i < 127 * 8; ++i) values.push_back(std::exp2(i / 8.0F) * (i % 2 ? 1 : -1));
  for (int i = -2000; i <= 2000; ++i) values.insert(values.end(), {i * 0.0503F, i * 0.00307F});
  return values;
}

using ElementwiseTest = BuildTest;
LENGTHWISE_TEST_EACH_BUILD(ElementwiseTest);

TEST_P(ElementwiseTest, ActivatesAccuratelyAtEveryMagnitudeAndKeepsNan) {
  const Values input = EveryMagnitude();
  for (const Activation activation : kEveryActivation) {
    // These three have tails that are small in absolute terms only.
    const bool has_tail = activation == Activation::kGelu || activation == Activation::kGeluTanh ||
                          activation == Activation::kSilu;
    const Values actual = Activate(kernels(), activation, input);
    EXPECT_TRUE(Near(actual, PlainActivations(activation, input), has_tail ? 5e-7 : 2 * FLT_MIN,
                     has_tail ? 1e-6 : 4e-7))
        << static_cast<int>(activation);
    EXPECT_TRUE(SameBits(actual, Activate(peer(), activation, input)))
        << static_cast<int>(activation);
  }
}

TEST_P(ElementwiseTest, BoundedActivationsTakeInfinities) {
  const Values input = {-kInf, kInf};
  for (const Activation activation : {Activation::kRelu6, Activation::kSigmoid, Activation::kTanh})
    EXPECT_TRUE(
        Near(Activate(kernels(), activation, input), PlainActivations(activation, input), 0));
}

TEST_P(ElementwiseTest, MultipliesAnyCountInPlaceOfEitherOperand) {
  for (int count = 0; count < 36; ++count) {
    const Values input = Normal(count, 0);
    const Values times = Normal(count, 1);
    Values expected(count);
    for (int i = 0; i < count; ++i)
      expected[i] = Activate(kernels(), Activation::kSilu, {input[i]})[0] * times[i];
    Values first = input;
    Values second = times;
    kernels().activate(Activation::kSilu, first.data(), times.data(), first.data(), count);
    kernels().activate(Activation::kSilu, input.data(), second.data(), second.data(), count);
    EXPECT_TRUE(SameBits(first, expected));
    EXPECT_TRUE(SameBits(second, expected));
  }
}

TEST_P(ElementwiseTest, RotatesEachPairByItself) {
  for (const int half : {0, 1, 3, 8, 13, 16, 32, 37}) {
    Values input = Normal(2 * half, 0);
    if (half > 1) input[half] = kNan;
    const Values cosines = Normal(2 * half, 1);
    const Values sines = Normal(2 * half, 2);
    Exact exact(2 * half);
    for (int i = 0; i < 2 * half; ++i) {
      const double other = i < half ? -input[i + half] : input[i - half];
      exact[i] = static_cast<double>(input[i]) * cosines[i] + other * sines[i];
    }
    const auto rotate = [&](const Kernels& build) {
      Values output(2 * half, kUnwritten);
      build.rotate(input.data(), cosines.data(), sines.data(), output.data(), 2 * half);
      return output;
    };
    EXPECT_TRUE(Near(rotate(kernels()), exact, 1e-6)) << half;
    EXPECT_TRUE(SameBits(rotate(kernels()), rotate(*Runnable().back()))) << half;
  }
}

}  // namespace
}  // namespace lengthwise::kernels
