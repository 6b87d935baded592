#include "core/kernels/balanced_matrix.h"

#include <algorithm>
#include <cmath>

// So the weights come out the same on every processor.
#define LENGTHWISE_ISA portable

#include "core/kernels/balance.h"

namespace lengthwise::kernels {
namespace {

using portable::Floats;

// An input that counts for less is as good as unused, and scaling it down further would only make
// subnormal numbers.
constexpr float kLeastInputScale = 0x1p-40F;

// A weight is negligible below this share of its output's root mean square.
constexpr float kNegligible = 0x1p-10F;

}  // namespace

BalancedMatrix::BalancedMatrix(const MatrixLayout& layout)
    : layout_(layout),
      input_scale_(layout.padded_inputs()),
      weight_scale_(layout.padded_inputs(), 1),
      output_scale_(layout.blocks * layout.padded_outputs()),
      pair_sums_(output_scale_.size()) {}

std::optional<BalancedMatrix> BalancedMatrix::Of(const MatrixLayout& layout, const float* plain) {
  BalancedMatrix matrix(layout);
  if (!matrix.ScaleInputs(plain)) return std::nullopt;
  for (int64_t output = 0; output < layout.outputs; ++output) {
    if (!matrix.IsDense(plain + output * layout.inputs)) return std::nullopt;
  }
  return matrix;
}

bool BalancedMatrix::ScaleInputs(const float* plain) {
  const int64_t inputs = layout_.inputs;
  // Of each input, in all the outputs' squared norms.
  std::vector<float> shares(inputs);
  for (const float* row = plain; row < plain + layout_.outputs * inputs; row += inputs) {
    const float norm = portable::SizeOf({row, weight_scale_.data(), inputs}).norm;
    if (!(norm < 0x1p64F)) return false;
    const float factor = 1 / std::max(norm, portable::kLeastStep);
    for (int64_t i = 0; i < inputs; ++i) shares[i] += (row[i] * factor) * (row[i] * factor);
  }
  const float mean = static_cast<float>(layout_.outputs) / static_cast<float>(inputs);
  for (int64_t i = 0; i < inputs; ++i) {
    const float size = portable::NearestPowerOfTwo(std::sqrt(shares[i] / mean));
    unused_inputs_ += size < kLeastInputScale;
    // Inputs that are all positive would give pairs a sum that grows, and so rounds more coarsely.
    const float sign = i % layout_.lines % 6 == 0 ? -1 : 1;
    input_scale_[i] = sign * std::max(size, kLeastInputScale);
    weight_scale_[i] = 1 / input_scale_[i];
  }
  return true;
}

bool BalancedMatrix::IsDense(const float* row) const {
  const portable::Block block = {row, weight_scale_.data(), layout_.inputs};
  const float least =
      kNegligible * portable::SizeOf(block).norm / std::sqrt(static_cast<float>(block.count));
  int32_t negligible = 0;
  for (int64_t i = 0; i < block.count; ++i)
    negligible += std::abs(row[i] * block.factors[i]) < least;
  return 4 * (negligible - unused_inputs_) <= block.count - unused_inputs_;
}

void BalancedMatrix::LayOut(const float* plain, Word* words) {
  if (layout_.precision == Precision::kInt16) return LayOutAs<int16_t>(plain, words);
  LayOutAs<float>(plain, words);
}

template <typename Operand>
void BalancedMatrix::LayOutAs(const float* plain, Word* words) {
  constexpr int64_t kPerWord = sizeof(Word) / sizeof(Operand);
  const int64_t inputs = layout_.inputs;
  const int64_t block_inputs = layout_.lines * kPerWord;
  std::vector<Operand> scaled(block_inputs + 2 * kLineWidth * kPerWord);
  std::vector<Operand> rows(kLineWidth * inputs);
  for (int64_t output = 0; output < layout_.outputs; ++output) {
    for (int64_t block = 0, first = 0; first < inputs; ++block, first += block_inputs) {
      const int64_t count = std::min(block_inputs, inputs - first);
      const int64_t cell = block * layout_.padded_outputs() + output;
      output_scale_[cell] = portable::Balance({.from = plain + output * inputs + first,
                                               .factors = &weight_scale_[first],
                                               .count = count,
                                               .most = portable::kLargestWeight},
                                              scaled.data())
                                .step;
      pair_sums_[cell] = portable::PairSum<Operand>(reinterpret_cast<const Word*>(scaled.data()),
                                                    portable::DivideUp(count, kPerWord));
      std::copy_n(scaled.begin(), count, &rows[output % kLineWidth * inputs + first]);
    }
    if ((output + 1) % kLineWidth == 0 || output + 1 == layout_.outputs)
      layout_.LayOutPanel(output / kLineWidth, rows.data(), words);
  }
}

Weights BalancedMatrix::Scaled(Weights laid_out, bool pairs) const {
  laid_out.input_scale = input_scale_.data();
  laid_out.output_scale = output_scale_.data();
  laid_out.pair_sums = pairs ? pair_sums_.data() : nullptr;
  return laid_out;
}

void BalancedMatrix::Restore(int64_t output, float* row) const {
  for (int64_t block = 0, i = 0; i < layout_.inputs; ++block) {
    const float step = output_scale_[block * layout_.padded_outputs() + output];
    for (const int64_t end = std::min(i + layout_.lines, layout_.inputs); i < end; ++i)
      row[i] = row[i] * step * input_scale_[i];
  }
}

}  // namespace lengthwise::kernels
