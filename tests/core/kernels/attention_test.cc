// Attention, in every build.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "tests/core/kernels/builds.h"
#include "tests/core/kernels/numbers.h"

namespace lengthwise::kernels {
namespace {

constexpr int64_t kAll = 1 << 20;

// [heads, 2 * reach + 1, width], or empty.
struct Table {
  const float* At(int64_t head, int64_t distance) const {
    return &plain[(head * (2 * reach + 1) + reach + std::clamp(distance, -reach, reach)) * width];
  }

  Values plain;
  int64_t reach = 0;
  int64_t width = 1;
  Values panels;
};

Table RandomTable(int64_t heads, int64_t reach, int64_t width, int seed) {
  Table table = {Normal(heads * (2 * reach + 1) * width, seed), reach, width};
  for (float& x : table.plain) x *= 0.3F;
  const int64_t half = (reach / kLineWidth + 2) * kLineWidth;
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t first = 1 - half; first < half; first += kLineWidth) {
      for (int64_t i = 0; i < width * kLineWidth; ++i)
        table.panels.push_back(table.At(head, first + i % kLineWidth)[i / kLineWidth]);
    }
  }
  return table;
}

// An attention job with its operands, which are [rows, positions, heads, width].
struct AttentionCase {
  struct Sizes {
    int64_t rows = 1;
    int64_t queries;
    int64_t keys;
    int64_t heads;
    int64_t heads_per_key = 1;
    int64_t key_width;
    int64_t value_width;
  };

  explicit AttentionCase(const Sizes& given)
      : sizes(given),
        query(Normal(given.rows * given.queries * given.heads * given.key_width, 0)),
        key(Normal(given.rows * given.keys * key_heads() * given.key_width, 1)),
        value(Normal(given.rows * given.keys * key_heads() * given.value_width, 2)) {}

  // Rows that lie end to end. Only the heads and the widths of `given` count.
  static AttentionCase Packed(const std::vector<int32_t>& lengths, Sizes given) {
    given.queries = given.keys = std::reduce(lengths.begin(), lengths.end());
    AttentionCase packed(given);
    packed.offsets.resize(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), packed.offsets.begin() + 1);
    packed.longest = *std::ranges::max_element(lengths);
    return packed;
  }

  int64_t key_heads() const { return sizes.heads / sizes.heads_per_key; }
  int64_t outputs() const { return sizes.rows * sizes.queries * sizes.heads * sizes.value_width; }

  Attention Job(float* output) const {
    const auto heads_of = []<typename T>(T* data, int64_t positions, int64_t heads, int64_t width) {
      return Heads<T>{data, positions * heads * width, width, heads * width};
    };
    const auto vectors_of = [&](const Table& table) {
      const int64_t stride = std::ssize(table.panels) / sizes.heads;
      return RelativeVectors{DataOrNull(table.panels), stride, stride / table.width / kLineWidth};
    };
    const bool packed = !offsets.empty();
    return {.query = heads_of(query.data(), sizes.queries, sizes.heads, sizes.key_width),
            .key = heads_of(key.data(), sizes.keys, key_heads(), sizes.key_width),
            .value = heads_of(value.data(), sizes.keys, key_heads(), sizes.value_width),
            .mask = {DataOrNull(mask), mask_strides[0], mask_strides[1], mask_strides[2]},
            .output = heads_of(output, sizes.queries, sizes.heads, sizes.value_width),
            .offsets = packed ? offsets.data() : nullptr,
            .rows = packed ? std::ssize(offsets) - 1 : sizes.rows,
            .heads = sizes.heads,
            .heads_per_key = sizes.heads_per_key,
            .queries = packed ? longest : sizes.queries,
            .keys = packed ? longest : sizes.keys,
            .key_width = sizes.key_width,
            .value_width = sizes.value_width,
            .scale = 0.3F,
            .before = before,
            .after = after,
            .bias = {DataOrNull(bias.plain), 2 * bias.reach + 1, bias.reach},
            .query_vectors = vectors_of(query_vectors),
            .key_vectors = vectors_of(key_vectors),
            .uses_int16 = uses_int16};
  }

  Values Run(const Kernels& kernels, Threads threads = {}) const {
    Values output(outputs(), kUnwritten);
    kernels.attend(Job(output.data()), threads);
    return output;
  }

  Sizes sizes;
  Values query;
  Values key;
  Values value;
  Values mask;
  int64_t mask_strides[3] = {};
  std::vector<int32_t> offsets;
  int64_t longest = 0;
  int64_t before = kAll;
  int64_t after = kAll;
  Table bias;
  Table query_vectors;
  Table key_vectors;
  bool uses_int16 = false;
};

struct QueryPlace {
  int64_t row;
  int64_t head;
  int64_t position;
};

template <typename T>
int64_t IndexOf(const Attention& job, const Heads<T>& heads, QueryPlace place) {
  const int64_t row =
      job.offsets ? job.offsets[place.row] * heads.position_stride : place.row * heads.row_stride;
  return row + place.head * heads.head_stride + place.position * heads.position_stride;
}

template <typename Real>
Real RelativeTerms(const AttentionCase& given, int64_t head, int64_t ahead, const float* query,
                   const float* key) {
  const auto product = [&](const Table& table, const float* cell, int64_t distance) -> Real {
    return table.plain.empty() ? 0 : Dot<Real>(cell, table.At(head, distance), 1, table.width);
  };
  const float one = 1;
  return product(given.bias, &one, ahead) + product(given.query_vectors, query, ahead) +
         product(given.key_vectors, key, -ahead);
}

// The textbook's steps, with arithmetic in `Real`.
template <typename Real>
void AttendPlainly(const AttentionCase& given, QueryPlace place, int64_t keys, double* output) {
  const Attention job = given.Job(nullptr);
  const QueryPlace shared = {place.row, place.head / job.heads_per_key, 0};
  const int64_t first = std::max<int64_t>(place.position - job.before, 0);
  const int64_t count = std::min(place.position + job.after + 1, keys) - first;
  if (count <= 0) return;
  const float* const query = job.query.data + IndexOf(job, job.query, place);
  const float* const key =
      job.key.data + IndexOf(job, job.key, shared) + first * job.key.position_stride;
  const float* const value =
      job.value.data + IndexOf(job, job.value, shared) + first * job.value.position_stride;
  std::vector<Real> weights(count);
  Real largest = -kInf;
  for (int64_t i = 0; i < count; ++i) {
    Real score = Dot<Real>(query, key + i * job.key.position_stride, 1, job.key_width) * job.scale;
    if (job.mask.data) score += job.mask.data[IndexOf(job, job.mask, place) + first + i];
    score += RelativeTerms<Real>(given, place.head, first + i - place.position, query,
                                 key + i * job.key.position_stride);
    largest = std::max(largest, weights[i] = score);
  }
  if (largest == -kInf) return;
  Real total = 0;
  for (Real& weight : weights) total += weight = std::exp(weight - largest);
  for (int64_t i = 0; i < job.value_width; ++i)
    output[i] = Dot<Real>(weights.data(), value + i, job.value.position_stride, count) / total;
}

template <typename Real = double>
Exact PlainAttention(const AttentionCase& given) {
  const Attention job = given.Job(nullptr);
  Exact output(given.outputs());
  for (int64_t row = 0; row < job.rows; ++row) {
    const int64_t queries = job.offsets ? job.offsets[row + 1] - job.offsets[row] : job.queries;
    for (int64_t i = 0; i < job.heads * queries; ++i) {
      const QueryPlace place = {row, i / queries, i % queries};
      AttendPlainly<Real>(given, place, job.offsets ? queries : job.keys,
                          &output[IndexOf(job, job.output, place)]);
    }
  }
  return output;
}

// By PyTorch's tolerance for float32.
testing::AssertionResult Close(const Values& actual, const Exact& exact) {
  return Near(actual, exact, 1e-5, 1.3e-6);
}

using AttentionTest = BuildTest;
LENGTHWISE_TEST_EACH_BUILD(AttentionTest);

TEST_P(AttentionTest, PackedRowsAreAboutAsAccurateAsPlainFloat32) {
  for (const auto& [heads, width] : {std::pair(1, 1), {3, 26}, {2, 64}}) {
    for (const auto& lengths : {std::vector{1}, {16, 17, 0, 3, 33}, {300, 2}, {0, 0}}) {
      for (const int spread : {1, 30}) {
        auto rows = AttentionCase::Packed(
            lengths, {.heads = heads, .key_width = width, .value_width = width});
        for (float& x : rows.query) x *= spread;
        const Exact exact = Once({lengths[0], width, spread}, [&] { return PlainAttention(rows); });
        const Exact errors = Once({lengths[0], width, spread}, [&] {
          Exact plain = PlainAttention<float>(rows);
          for (size_t i = 0; i < exact.size(); ++i) plain[i] -= exact[i];
          return plain;
        });
        EXPECT_TRUE(Near(rows.Run(kernels()), exact, 2 * Largest(errors) + 1e-6))
            << lengths[0] << " long, " << width << " wide, spread " << spread;
      }
    }
  }
}

TEST_P(AttentionTest, PackedRowsTakeWindowAndSharedHeads) {
  auto rows = AttentionCase::Packed(
      {1, 530, 17, 48}, {.heads = 6, .heads_per_key = 3, .key_width = 20, .value_width = 9});
  const std::pair<int64_t, int64_t> windows[] = {{kAll, 0}, {0, 0},    {5, 0},    {16, 16},
                                                 {40, 3},   {kAll, 7}, {31, kAll}};
  for (const auto& [before, after] : windows) {
    rows.before = before;
    rows.after = after;
    const Exact exact = Once({before, after}, [&] { return PlainAttention(rows); });
    EXPECT_TRUE(Close(rows.Run(kernels()), exact)) << before << " before, " << after << " after";
  }
}

// Each bit of `terms` gives it one of the three tables.
AttentionCase WithTables(AttentionCase rows, int terms, int64_t reach) {
  const int64_t heads = rows.sizes.heads;
  if (terms & 1) rows.bias = RandomTable(heads, reach, 1, 4);
  if (terms & 2) rows.query_vectors = RandomTable(heads, reach, rows.sizes.key_width, 5);
  if (terms & 4) rows.key_vectors = RandomTable(heads, reach, rows.sizes.key_width, 6);
  return rows;
}

TEST_P(AttentionTest, AddsRelativeTermsFromTablesOfAnyReach) {
  const auto plain = AttentionCase::Packed(
      {1, 211, 0, 16, 17, 97}, {.heads = 2, .heads_per_key = 2, .key_width = 7, .value_width = 5});
  for (const int terms : {1, 2, 4, 7}) {
    for (const int64_t reach : {0, 15, 16, 40, 210}) {
      for (const auto& [before, after] : {std::pair<int64_t, int64_t>(kAll, kAll), {35, 0}}) {
        AttentionCase rows = WithTables(plain, terms, reach);
        rows.before = before;
        rows.after = after;
        const Exact exact = Once({terms, reach, before}, [&] { return PlainAttention(rows); });
        EXPECT_TRUE(Close(rows.Run(kernels()), exact))
            << "terms " << terms << ", reach " << reach << ", " << before << " before";
      }
    }
  }
}

TEST_P(AttentionTest, RelativeTermsGiveRowItsBitsInAnyCompany) {
  constexpr int kCells = 130 * 3 * 20;
  const AttentionCase::Sizes sizes = {.heads = 3, .key_width = 20, .value_width = 20};
  const auto alone = WithTables(AttentionCase::Packed({130}, sizes), 7, 50);
  auto rows = WithTables(AttentionCase::Packed({130, 300}, sizes), 7, 50);
  for (const auto part : {&AttentionCase::query, &AttentionCase::key, &AttentionCase::value})
    std::ranges::copy(alone.*part, (rows.*part).begin());
  EXPECT_TRUE(SameBits(Slice(rows.Run(kernels(), RealThreads(2)), 0, kCells), alone.Run(peer())));
}

void ExpectPoisonStaysInFirstRow(const Kernels& kernels, int terms) {
  constexpr int kCells = 4 * 6;
  auto rows = WithTables(
      AttentionCase::Packed({40, 5}, {.heads = 4, .key_width = 6, .value_width = 6}), terms, 9);
  const Values clean = Slice(rows.Run(kernels), 40 * kCells, 5 * kCells);
  for (const float poison : kPoisons) {
    for (Values* cells : {&rows.query, &rows.key, &rows.value})
      std::fill_n(cells->begin(), 40 * kCells, poison);
    for (const Threads threads : SomeThreads()) {
      const Values output = rows.Run(kernels, threads);
      EXPECT_TRUE(SameBits(Slice(output, 40 * kCells, 5 * kCells), clean));
      if (std::isnan(poison))
        EXPECT_TRUE(SameBits(Slice(output, 0, 40 * kCells), Values(40 * kCells, kNan)));
    }
  }
}

TEST_P(AttentionTest, KeepsPoisonInItsRowOnAnyThreads) {
  for (const int terms : {0, 7}) ExpectPoisonStaysInFirstRow(kernels(), terms);
}

TEST_P(AttentionTest, TakesMasksSharedHeadsAndUnequalSizes) {
  for (const auto& [queries, keys] : {std::pair(1, 1), {53, 53}, {5, 70}, {70, 5}, {3, 0}}) {
    SCOPED_TRACE(testing::Message() << queries << " queries, " << keys << " keys");
    AttentionCase rows({2, queries, keys, 6, 3, 21, 35});
    const auto expect_close = [&](int mask) {
      EXPECT_TRUE(Close(rows.Run(kernels()), Once({rows.sizes.queries, rows.sizes.keys, mask},
                                                  [&] { return PlainAttention(rows); })))
          << "mask " << mask;
    };
    expect_close(0);
    rows.after = 0;
    expect_close(1);
    rows.after = kAll;
    const int axes[][3] = {{2, 1, 1}, {1, 6, queries}, {2, 1, queries}};
    for (int mask = 0; mask < 3; ++mask) {
      int64_t size = keys;
      for (int axis = 2; axis >= 0; --axis) {
        rows.mask_strides[axis] = axes[mask][axis] == 1 ? 0 : size;
        size *= axes[mask][axis];
      }
      rows.mask = Normal(size, 3);
      for (float& x : rows.mask) x = x < -0.5F ? -kInf : x;
      expect_close(2 + mask);
    }
  }
}

// As in PyTorch: -inf gives zeros, and the lowest float swallows the scores and so gives the mean.
TEST_P(AttentionTest, AnswersQueryThatSeesNoKey) {
  AttentionCase rows({1, 19, 19, 2, 1, 8, 8});
  rows.mask = Values(19 * 19);
  rows.mask_strides[2] = 19;
  std::fill_n(&rows.mask[3 * 19], 19, -kInf);
  std::fill_n(&rows.mask[4 * 19], 19, -FLT_MAX);
  const Values output = rows.Run(kernels());
  EXPECT_TRUE(Close(output, PlainAttention(rows)));
  EXPECT_TRUE(Near(Slice(output, 3 * 16, 16), Exact(16), 0));
}

TEST_P(AttentionTest, MaskedPaddingAndThreadsChangeNoBit) {
  for (const auto& [real, padded] : {std::pair(27, 90), {300, 600}}) {
    AttentionCase whole({1, padded, padded, 3, 1, 20, 20});
    whole.mask = Values(padded, -kInf);
    std::fill_n(whole.mask.begin(), real, 0.0F);
    AttentionCase alone({1, real, real, 3, 1, 20, 20});
    alone.query = Slice(whole.query, 0, real * 60);
    alone.key = Slice(whole.key, 0, real * 60);
    alone.value = Slice(whole.value, 0, real * 60);
    EXPECT_TRUE(
        SameBits(Slice(whole.Run(kernels(), RealThreads(2)), 0, real * 60), alone.Run(peer())));
  }
}

TEST_P(AttentionTest, DoesNotAddUpItsRoundingOverLongRunOfLikeFrames) {
  AttentionCase silence({1, 1, 4096, 1, 1, 64, 64});
  for (float& x : silence.query) x = 1 + std::abs(std::fmod(x, 1.0F));
  for (size_t i = 0; i < silence.key.size(); ++i) silence.key[i] = silence.query[i % 64];
  silence.value = silence.key;
  EXPECT_TRUE(
      Near(silence.Run(kernels()), Exact(silence.query.begin(), silence.query.end()), 0, 1e-5));
}

TEST_P(AttentionTest, LosesNoPrecisionToLargePartThatKeysShare) {
  AttentionCase rows({2, 40, 40, 4, 1, 16, 16});
  for (float& x : rows.key) x += 3000;
  const Exact exact = PlainAttention(rows);
  EXPECT_TRUE(Near(rows.Run(kernels()), exact, 2e-6 * *std::ranges::max_element(exact)));
}

// As well as float16 stores a number, for each of the four that are rounded.
testing::AssertionResult CloseInInt16(const Values& actual, const Exact& exact) {
  return Near(actual, exact, 4 * 0x1p-11 * Largest(exact));
}

TEST_P(AttentionTest, Int16TakesOddSizesWindowsAndOutliers) {
  for (const int width : {1, 7, 32, 71}) {
    auto rows = AttentionCase::Packed(
        {1, 0, 270, 17, 48, 3},
        {.heads = 2, .heads_per_key = 2, .key_width = width, .value_width = 72 - width});
    rows.uses_int16 = true;
    rows.key[rows.key.size() / 2] = 20;
    rows.value[rows.value.size() / 2] = 20;
    std::fill_n(rows.query.begin() + 4 * width, width, 0);
    std::fill_n(rows.value.begin(), 3 * (72 - width), 0);
    for (const auto& [before, after] : {std::pair(kAll, kAll), {kAll, 0}, {35, 3}}) {
      rows.before = before;
      rows.after = after;
      const Exact exact = Once({width, before, after}, [&] { return PlainAttention(rows); });
      const Values actual = rows.Run(kernels(), RealThreads(2));
      EXPECT_TRUE(CloseInInt16(actual, exact)) << width << " wide, " << before << " before";
      EXPECT_TRUE(SameBits(actual, rows.Run(peer())));
    }
  }
}

TEST_P(AttentionTest, Int16DoesNotOverflowOnCellsThatAreAllAlike) {
  for (const int keys : {1, 256, 700}) {
    auto rows = AttentionCase::Packed({keys}, {.heads = 1, .key_width = 3, .value_width = 1});
    rows.uses_int16 = true;
    for (Values* cells : {&rows.query, &rows.key, &rows.value}) std::ranges::fill(*cells, -2e4F);
    EXPECT_TRUE(CloseInInt16(rows.Run(kernels()), Exact(keys, -2e4))) << keys;
  }
}

TEST_P(AttentionTest, Int16TakesMaskThatHidesEveryKeyOfSomeQueries) {
  AttentionCase rows(
      {.rows = 2, .queries = 5, .keys = 37, .heads = 2, .key_width = 9, .value_width = 20});
  rows.uses_int16 = true;
  rows.mask = Normal(5 * 37, 3);
  rows.mask_strides[2] = 37;
  std::fill_n(&rows.mask[30], 50, -kInf);
  EXPECT_TRUE(CloseInInt16(rows.Run(kernels()), PlainAttention(rows)));
}

TEST_P(AttentionTest, Int16GivesCausalCellsTheirBitsWhateverFollowsOrLiesBeside) {
  constexpr int kWidth = 21;
  const AttentionCase::Sizes sizes = {.heads = 1, .key_width = kWidth, .value_width = kWidth};
  for (const int length : {5, 41, 260}) {
    AttentionCase alone = AttentionCase::Packed({length}, sizes);
    AttentionCase batch = AttentionCase::Packed({1, 1, 1, 300}, sizes);
    alone.after = batch.after = 0;
    alone.uses_int16 = batch.uses_int16 = true;
    for (const auto cells : {&AttentionCase::query, &AttentionCase::key, &AttentionCase::value}) {
      for (float& x : batch.*cells) x *= 100;
      for (int i = 0; i < 3; ++i) (batch.*cells)[i * kWidth] = kPoisons[i];
      std::ranges::copy(alone.*cells, &(batch.*cells)[3 * kWidth]);
    }
    const Values all = batch.Run(kernels());
    EXPECT_TRUE(SameBits(Slice(all, 0, 2 * kWidth), Values(2 * kWidth, kNan)));
    EXPECT_TRUE(SameBits(Slice(all, 3 * kWidth, length * kWidth), alone.Run(kernels()))) << length;
  }
}

}  // namespace
}  // namespace lengthwise::kernels
