// A layer's weights, laid out for the kernels. One layout serves every instruction set.
#ifndef LENGTHWISE_CORE_KERNELS_MATRIX_H_
#define LENGTHWISE_CORE_KERNELS_MATRIX_H_

#include <cstdint>

#include "core/kernels/kernels.h"

namespace lengthwise::kernels {

// How a matrix of `outputs` by `inputs`, each at least 1, is cut into blocks, panels and lines.
struct MatrixLayout {
  MatrixLayout(Precision precision, int64_t outputs, int64_t inputs, bool in_pairs = false);

  int64_t words() const { return blocks * panels * lines * kLineWidth; }

  // How many floats the arrays of `Weights` need for each output, and for each input, with the
  // zeros that pad them.
  int64_t padded_outputs() const { return panels * kLineWidth; }
  int64_t padded_inputs() const;

  // Writes all of `words()`. `plain` is [outputs, inputs] in the precision's own type.
  void LayOut(const void* plain, Word* words) const;

  // The same for one panel, from the `rows` of its outputs.
  void LayOutPanel(int64_t panel, const void* rows, Word* words) const;

  // Undoes that for one output, as an embedding that is tied to a layer needs. Not for integers.
  void LookUp(const Word* words, int64_t output, float* row) const;

  Precision precision;
  int64_t outputs;
  int64_t inputs;
  int64_t blocks;
  int64_t panels;
  int64_t lines;
};

}  // namespace lengthwise::kernels

#endif  // LENGTHWISE_CORE_KERNELS_MATRIX_H_
