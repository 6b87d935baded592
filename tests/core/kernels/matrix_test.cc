#include "core/kernels/matrix.h"

#include <bit>
#include <utility>
#include <vector>

#include "tests/core/kernels/layer.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {
namespace {

constexpr std::pair<int, int> kMatrixSizes[] = {{1, 1}, {16, 64}, {19, 37}, {33, 513}, {17, 2101}};

TEST(MatrixLayoutTest, CutsInputsIntoEqualBlocksOfWholeTiles) {
  const auto cut = [](Precision precision, int64_t inputs) {
    const MatrixLayout layout(precision, 17, inputs);
    return std::vector{layout.blocks, layout.panels, layout.lines, layout.padded_inputs()};
  };
  EXPECT_EQ(cut(Precision::kFloat32, 1), (std::vector<int64_t>{1, 2, 16, 16}));
  EXPECT_EQ(cut(Precision::kFloat32, 512), (std::vector<int64_t>{1, 2, 512, 512}));
  EXPECT_EQ(cut(Precision::kFloat32, 513), (std::vector<int64_t>{2, 2, 272, 544}));
  EXPECT_EQ(cut(Precision::kBfloat16, 2101), (std::vector<int64_t>{3, 2, 352, 2112}));
  EXPECT_EQ(cut(Precision::kInt16, 384), (std::vector<int64_t>{2, 2, 96, 384}));
  EXPECT_EQ(cut(Precision::kInt8, 2101), (std::vector<int64_t>{2, 2, 272, 2176}));
}

TEST(MatrixLayoutTest, PutsEveryByteInItsPlaceAndZerosBetween) {
  for (const auto& [precision, size] :
       {std::pair(Precision::kFloat32, 4), {Precision::kBfloat16, 2}, {Precision::kInt8, 1}}) {
    for (const auto& [outputs, inputs] : kMatrixSizes) {
      const MatrixLayout layout(precision, outputs, inputs);
      const int row_bytes = inputs * size;
      std::vector<uint8_t> plain(outputs * row_bytes);
      std::vector<uint32_t> expected(layout.words());
      for (int i = 0; i < outputs * row_bytes; ++i) {
        plain[i] = 1 + i % 251;
        const int output = i / row_bytes;
        const int word = i % row_bytes / 4;
        const int64_t panel = word / layout.lines * layout.panels + output / 16;
        expected[(panel * layout.lines + word % layout.lines) * 16 + output % 16] |=
            uint32_t{plain[i]} << i % row_bytes % 4 * 8;
      }
      std::vector<uint32_t> words(layout.words(), ~0U);
      layout.LayOut(plain.data(), words.data());
      EXPECT_TRUE(words == expected) << outputs << " x " << inputs << " x " << size << " bytes";
    }
  }
}

TEST(MatrixLayoutTest, LooksUpEachOutput) {
  for (const Precision precision : {Precision::kFloat32, Precision::kBfloat16}) {
    for (const auto& [outputs, inputs] : kMatrixSizes) {
      Values plain = Normal(outputs * inputs, 0);
      const TestLayer layer({precision}, plain, Values(outputs));
      if (precision == Precision::kBfloat16) {
        for (float& x : plain) x = std::bit_cast<float>(uint32_t{RoundToBfloat16(x)} << 16);
      }
      for (int output = 0; output < outputs; ++output) {
        Values row(inputs, kUnwritten);
        MatrixLayout(precision, outputs, inputs).LookUp(layer.weights().words, output, row.data());
        EXPECT_TRUE(SameBits(row, Slice(plain, output * inputs, inputs)));
      }
    }
  }
}

}  // namespace
}  // namespace lengthwise::kernels
