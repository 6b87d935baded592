// Weights that are scaled at load, for int16 and for multiplying in pairs.
//
// Both round by the norms of a row and of an output's weights, and not by each product's own size.
// That is as accurate only if every input counts for every output, so the inputs are scaled until
// their weights are alike, and a matrix such as a bank of filters is left as it is.
#ifndef LENGTHWISE_CORE_KERNELS_BALANCED_MATRIX_H_
#define LENGTHWISE_CORE_KERNELS_BALANCED_MATRIX_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "core/kernels/kernels.h"
#include "core/kernels/matrix.h"

namespace lengthwise::kernels {

class BalancedMatrix {
 public:
  // `plain` is [outputs, inputs], and `layout` is for float32 or int16. It gives nothing if a
  // weight is not finite, or if some output all but ignores over a quarter of the inputs.
  static std::optional<BalancedMatrix> Of(const MatrixLayout& layout, const float* plain);

  // Writes all of the layout's words, from the same `plain`.
  void LayOut(const float* plain, Word* words);

  // `laid_out` with its scales, which are those of the last LayOut. float32 needs `pairs`.
  Weights Scaled(Weights laid_out, bool pairs) const;

  // From what MatrixLayout::LookUp gives, to the output's weights as they were.
  void Restore(int64_t output, float* row) const;

 private:
  explicit BalancedMatrix(const MatrixLayout& layout);

  bool ScaleInputs(const float* plain);
  bool IsDense(const float* row) const;

  template <typename Operand>
  void LayOutAs(const float* plain, Word* words);

  MatrixLayout layout_;
  std::vector<float> input_scale_;
  std::vector<float> weight_scale_;  // For each input, the reciprocal of that, or 0.
  int64_t unused_inputs_ = 0;
  std::vector<float> output_scale_;
  std::vector<uint32_t> pair_sums_;
};

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_CORE_KERNELS_BALANCED_MATRIX_H_
