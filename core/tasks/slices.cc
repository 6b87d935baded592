// How a large request is cut, so that others can go between its slices.
#include <algorithm>

#include "core/rows/stack.h"
#include "core/tasks/pipeline.h"

namespace lengthwise {
namespace {

constexpr int64_t kMostSliceItems = 256;
constexpr int64_t kMostSliceWork = int64_t{3} << 20;  // 64 KiB of text, or about 2 ms.
constexpr double kMostSliceOutputs = 1 << 20;

// For each byte of a text or a photo, and for each item whatever its size.
constexpr int64_t kTextWork = 48;
constexpr int64_t kPhotoWork = 4;
constexpr int64_t kItemWork = 2048;

class Cutter {
 public:
  // `shared_work` is done once for each slice, as for a query that comes with every document. A
  // slice may do as much again for its own items, so that repeating it at most doubles the cost.
  void Add(int64_t work_bytes, double output_bytes, int64_t shared_work = 0) {
    work_bytes += kItemWork;
    if (const Slice& last = slices_.back();
        last.items.size == kMostSliceItems ||
        (last.items.size > 0 && (last.work_bytes + work_bytes > kMostSliceWork + 2 * shared_work ||
                                 output_bytes_ + output_bytes > kMostSliceOutputs))) {
      slices_.push_back({.items = {.start = last.items.end()}});
      output_bytes_ = 0;
    }
    Slice& slice = slices_.back();
    slice.work_bytes += work_bytes + (slice.items.size++ == 0 ? shared_work : 0);
    output_bytes_ += output_bytes;
  }

  Slices slices() && { return std::move(slices_); }

 private:
  Slices slices_ = {Slice()};
  double output_bytes_ = 0;  // Of the last slice.
};

}  // namespace

Question Question::Slice(Interval part) const {
  Question slice{.task = task, .parameters = parameters};
  const int64_t shared = task == Task::kCompare ? 1 : 0;
  if (std::cmp_less(shared + part.size, texts.size() + ids.size()))
    slice.parameters.text.first = part.start;
  if (!ids.empty()) {
    slice.ids.assign(ids.begin() + part.start, ids.begin() + part.end());
    return slice;
  }
  slice.texts.assign(texts.begin() + part.start, texts.begin() + shared + part.end());
  if (shared > 0) slice.texts.front() = texts.front();
  return slice;
}

// A text has no more tokens than bytes, but for its prompt and its template.
Slices TaskPipeline::Cut(const Question& question) const {
  constexpr size_t kAddedTokens = 16;
  const bool reads_all = question.task == Task::kTag || question.task == Task::kAnswer ||
                         signature_->windowed >= 0 || !preprocessor_.ok();
  const size_t most_tokens = reads_all ? SIZE_MAX : preprocessor_->max_tokens();
  Cutter cutter;
  const auto add = [&](size_t bytes, size_t shared) {
    const size_t tokens = std::min(bytes + shared + kAddedTokens, most_tokens);
    cutter.Add(kTextWork * static_cast<int64_t>(bytes),
               OutputBytes(*signature_, static_cast<double>(tokens)),
               kTextWork * static_cast<int64_t>(shared));
  };
  for (const Ids& ids : question.ids) add(ids.size(), 0);
  const bool compares = question.task == Task::kCompare;
  for (const auto& [text, pair] : std::span(question.texts).subspan(compares ? 1 : 0)) {
    const std::string_view first = question.texts.front().text;
    const bool is_query = pair && text.data() == first.data();
    add((is_query ? 0 : text.size()) + pair.value_or("").size(),
        is_query || compares ? first.size() : 0);
  }
  return std::move(cutter).slices();
}

Slices TaskPipeline::Cut(std::span<const SentTensor> tensors, int64_t items) const {
  int64_t bytes = 0;
  int64_t longest = 1;
  for (const SentTensor& tensor : tensors) {
    bytes += std::ssize(tensor.bytes) * (description_.image ? kPhotoWork : 1);
    for (size_t axis = 1; axis < tensor.dims.size(); ++axis)
      longest = std::max(longest, tensor.dims[axis]);
  }
  const double output_bytes = OutputBytes(*signature_, static_cast<double>(longest));
  Cutter cutter;
  for (int64_t item = 0; item < items; ++item) cutter.Add(bytes / items, output_bytes);
  return std::move(cutter).slices();
}

}  // namespace lengthwise
