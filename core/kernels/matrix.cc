#include "core/kernels/matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>

// The narrowest vectors already keep up with memory.
#define LENGTHWISE_ISA portable

#include "core/kernels/span.h"
#include "core/kernels/vector.h"

namespace lengthwise::kernels {
namespace {

using portable::DivideUp;
using portable::kLanes;

constexpr int64_t kWordBytes = sizeof(Word);
constexpr int64_t kLineBytes = kLineWidth * kWordBytes;

// Four panels of this many lines, and the next four, leave room in a second-level cache. A shorter
// block rounds less, and in int16 an outlier costs fewer inputs their low bits. Pairs pay more for
// the end of each block.
int64_t MostLines(Precision precision, bool in_pairs) {
  if (precision == Precision::kInt16) return 128;
  return in_pairs ? 768 : 512;
}

int64_t WeightsPerWord(Precision precision) {
  return precision == Precision::kInt8 ? 4 : precision == Precision::kFloat32 ? 1 : 2;
}

// Makes 16 lines from 16 words of each of 16 outputs, which lie `stride` bytes apart.
void TransposeSquare(const char* from, int64_t stride, Word* lines) {
  for (int64_t output = 0; output < kLineWidth; output += kLanes) {
    for (int64_t line = 0; line < kLineWidth; line += kLanes) {
      portable::Floats square[kLanes];
      for (int i = 0; i < kLanes; ++i)
        square[i] = portable::Load(from + (output + i) * stride + line * kWordBytes);
      portable::Transpose(square);
      for (int i = 0; i < kLanes; ++i)
        portable::Store(lines + (line + i) * kLineWidth + output, square[i]);
    }
  }
}

// One block of a panel, from byte `first` of each of `outputs` rows of `row_bytes`.
struct PanelSource {
  const char* rows;
  int64_t outputs;
  int64_t row_bytes;
  int64_t first;
};

void LayOutBlock(const PanelSource& source, int64_t lines, Word* panel) {
  for (int64_t line = 0; line < lines; line += kLineWidth) {
    const int64_t first = source.first + line * kWordBytes;
    const int64_t bytes = std::min(source.row_bytes - first, kLineBytes);
    if (source.outputs == kLineWidth && bytes == kLineBytes) {
      TransposeSquare(source.rows + first, source.row_bytes, panel + line * kLineWidth);
      continue;
    }
    char padded[kLineWidth * kLineBytes] = {};
    for (int64_t i = 0; i < source.outputs && bytes > 0; ++i)
      std::memcpy(padded + i * kLineBytes, source.rows + i * source.row_bytes + first, bytes);
    TransposeSquare(padded, kLineBytes, panel + line * kLineWidth);
  }
}

}  // namespace

MatrixLayout::MatrixLayout(Precision precision, int64_t outputs, int64_t inputs, bool in_pairs)
    : precision(precision),
      outputs(outputs),
      inputs(inputs),
      blocks(DivideUp(inputs, WeightsPerWord(precision) * MostLines(precision, in_pairs))),
      panels(DivideUp(outputs, kLineWidth)),
      lines(portable::RoundUp(DivideUp(inputs, WeightsPerWord(precision) * blocks), kLineWidth)) {}

int64_t MatrixLayout::padded_inputs() const { return blocks * lines * WeightsPerWord(precision); }

void MatrixLayout::LayOut(const void* plain, Word* words) const {
  const int64_t panel_bytes = kLineWidth * inputs * kWordBytes / WeightsPerWord(precision);
  for (int64_t panel = 0; panel < panels; ++panel)
    LayOutPanel(panel, static_cast<const char*>(plain) + panel * panel_bytes, words);
}

void MatrixLayout::LayOutPanel(int64_t panel, const void* rows, Word* words) const {
  for (int64_t block = 0; block < blocks; ++block) {
    LayOutBlock({.rows = static_cast<const char*>(rows),
                 .outputs = std::min(kLineWidth, outputs - panel * kLineWidth),
                 .row_bytes = inputs * kWordBytes / WeightsPerWord(precision),
                 .first = block * lines * kWordBytes},
                lines, words + (block * panels + panel) * lines * kLineWidth);
  }
}

void MatrixLayout::LookUp(const Word* words, int64_t output, float* row) const {
  const int64_t block_inputs = lines * WeightsPerWord(precision);
  for (int64_t block = 0; block < blocks; ++block) {
    const Word* const column =
        words + (block * panels + output / kLineWidth) * lines * kLineWidth + output % kLineWidth;
    float* const to = row + block * block_inputs;
    const int64_t count = std::min(block_inputs, inputs - block * block_inputs);
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t bits = precision == Precision::kFloat32
                                ? column[i * kLineWidth]
                                : column[i / 2 * kLineWidth] >> (i % 2 * 16) << 16;
      to[i] = std::bit_cast<float>(bits);
    }
  }
}

}  // namespace lengthwise::kernels
