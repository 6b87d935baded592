// Block-diagonal attention: each row of a packed batch attends to itself alone, so the work is the
// sum of the squared lengths. Queries lie across the vector lanes, which lets softmax run down the
// keys with no step across lanes.

namespace lengthwise::kernels {

// Every matrix is [total, heads, head_width]. Row i has the cells from offsets[i] to offsets[i +
// 1].
struct Attention {
  const float* query;
  const float* key;
  const float* value;
  const int32_t* offsets;
  float* output;
  int64_t rows;
  int64_t heads;
  int64_t head_width;
  float scale;
};

constexpr int kAttentionRows = 4;

// result [rows, kLineWidth] = left [rows, depth] x right, where kAttentionRows divides `rows`.
[[gnu::always_inline]] inline void Multiply(Strided left, int64_t rows, const Line* right,
                                            int64_t depth, Line* result) {
  for (int64_t first = 0; first < rows; first += kAttentionRows) {
    Line sums[kAttentionRows] = {};
    Accumulate({left.data + first * left.row_stride, left.row_stride, left.column_stride}, right,
               depth, sums);
#pragma GCC unroll 8
    for (int row = 0; row < kAttentionRows; ++row) {
      result[first + row].low = sums[row].low;
      result[first + row].high = sums[row].high;
    }
  }
}

// Replaces each score with 2^(score - the largest in its lane), and returns 1 / each lane's sum.
[[gnu::always_inline]] inline Line Exponentiate(Line* scores, int64_t count) {
  Line largest = scores[0];
  for (int64_t i = 1; i < count; ++i) {
    largest.low = Max(largest.low, scores[i].low);
    largest.high = Max(largest.high, scores[i].high);
  }
  Line sum = {};
  for (int64_t i = 0; i < count; ++i) {
    sum.low += scores[i].low = Exp2(scores[i].low - largest.low);
    sum.high += scores[i].high = Exp2(scores[i].high - largest.high);
  }
  return {1.0F / sum.low, 1.0F / sum.high};
}

// One thread's working memory, in whole tiles. What lies past a row's end is computed on and never
// read back.
struct HeadScratch {
  int64_t width;  // The head's, rounded up.
  Line* queries;  // [width]
  Line* mixed;    // [width]
  Line* scores;   // [length]
  float* keys;    // [length, width]
  float* values;  // [length, width]
};

static void AttendHead(const Attention job, const HeadScratch scratch, int64_t row, int64_t head) {
  const int64_t length = job.offsets[row + 1] - job.offsets[row];
  const int64_t width = job.head_width;
  const int64_t stride = job.heads * width;
  const int64_t start = job.offsets[row] * stride + head * width;
  // In place, a head's keys are so far apart that they would share a few cache sets.
  for (int64_t cell = 0; cell < length; ++cell) {
    const int64_t from = start + cell * stride;
    __builtin_memcpy(scratch.keys + cell * scratch.width, job.key + from, 4 * width);
    __builtin_memcpy(scratch.values + cell * scratch.width, job.value + from, 4 * width);
  }
  float* const queries = reinterpret_cast<float*>(scratch.queries);
  const float* const mixed = reinterpret_cast<const float*>(scratch.mixed);
  const float scale = job.scale * kLog2E;
  for (int64_t first = 0; first < length; first += kLineWidth) {
    const int64_t count = length - first < kLineWidth ? length - first : kLineWidth;
    for (int64_t lane = 0; lane < count; ++lane) {
      const float* from = job.query + start + (first + lane) * stride;
      for (int64_t i = 0; i < width; ++i) queries[i * kLineWidth + lane] = from[i] * scale;
    }
    Multiply({scratch.keys, scratch.width, 1}, RoundUp(length, kAttentionRows), scratch.queries,
             width, scratch.scores);
    const Line share = Exponentiate(scratch.scores, length);
    Multiply({scratch.values, 1, scratch.width}, scratch.width, scratch.scores, length,
             scratch.mixed);
    for (int64_t i = 0; i < width; ++i) {
      scratch.mixed[i].low *= share.low;
      scratch.mixed[i].high *= share.high;
    }
    for (int64_t lane = 0; lane < count; ++lane) {
      float* to = job.output + start + (first + lane) * stride;
      for (int64_t i = 0; i < width; ++i) to[i] = mixed[i * kLineWidth + lane];
    }
  }
}

static void Run(const Attention& job) {
  int64_t longest = 0;
  for (int64_t row = 0; row < job.rows; ++row) {
    longest = std::max<int64_t>(longest, job.offsets[row + 1] - job.offsets[row]);
  }
  const int64_t length = RoundUp(longest, kAttentionRows);
  const int64_t width = RoundUp(job.head_width, kAttentionRows);
  const int64_t lines = RoundUp(2 * width + length + 2 * length * width / kLineWidth + 1, 2);
  // Allocated here because an exception cannot leave a parallel region. The spare line aligns it.
  std::vector<float> memory((lines * omp_get_max_threads() + 1) * kLineWidth);
  const auto address = reinterpret_cast<intptr_t>(memory.data());
  Line* const aligned = reinterpret_cast<Line*>(RoundUp(address, sizeof(Line)));
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < job.rows * job.heads; ++task) {
    Line* const own = aligned + lines * omp_get_thread_num();
    float* const keys = reinterpret_cast<float*>(own + 2 * width + length);
    const HeadScratch scratch = {width,           own,  own + width,
                                 own + 2 * width, keys, keys + length * width};
    AttendHead(job, scratch, task / job.heads, task % job.heads);
  }
}

}  // namespace lengthwise::kernels
