#include "core/probing/samples.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/annotation/bindings.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

constexpr int64_t kGuessedSize = 4;

// A row of up to this many cells is tried whatever it costs. Longer ones are tried until one is
// this slow or this large.
constexpr double kCellsAlwaysTried = 1024;
constexpr double kSlowRowSeconds = 3;
constexpr int64_t kLargeRowBytes = int64_t{4} << 20;

// Parts of an input's range to draw from, in the order tried: a model may reject some values.
constexpr auto kNarrowings = std::to_array<Range>({{0, 1}, {0.6, 1}, {0, 0.4}, {0, 0.01}});

// The input's range, unless that says nothing about what suits the model.
Range PlausibleRange(const Leaf& leaf) {
  const DType dtype = leaf.spec.dtype;
  const Range limits = DTypeLimits(dtype);
  const Range range = leaf.spec.range.value_or(limits);
  if (!IsFloating(dtype)) {
    const bool any = range.min == limits.min && range.max == limits.max && DTypeBytes(dtype) > 1;
    return any ? Range{.min = 0, .max = 1} : range;
  }
  // A value shared by the batch is usually a scale, such as a temperature.
  const Number centre = std::clamp<Number>(leaf.batched() ? 0 : 1, range.min, range.max);
  const Number spread = leaf.batched() ? 2 : 0;
  return {.min = std::max(range.min, centre - spread), .max = std::min(range.max, centre + spread)};
}

// The same for a row of `lengths`. What a batch shares has to suit its shortest row.
Range RangeForRow(const Signature& signature, const Leaf& leaf, const Lengths& lengths) {
  if (leaf.below < 0) return PlausibleRange(leaf);
  const int64_t size =
      leaf.batched() ? lengths[leaf.below] : signature.lengths[leaf.below].spec.min;
  return {.min = leaf.spec.range->min, .max = std::min<Number>(leaf.spec.range->max, size - 1)};
}

// Draws from `part` of `range`.
void FillRandomly(HostTensor& tensor, Range range, Range part, uint64_t seed) {
  const bool whole = !IsFloating(tensor.dtype);
  const Number width = range.max - range.min + (whole ? 1 : 0);
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> share(static_cast<double>(part.min),
                                               static_cast<double>(part.max));
  std::byte* const data = MutableViewOf(tensor).data;
  for (size_t at = 0; at < tensor.bytes.size(); at += DTypeBytes(tensor.dtype)) {
    const Number offset = width * share(random);
    Store(tensor.dtype, std::min(range.min + (whole ? std::floor(offset) : offset), range.max),
          data + at);
  }
}

// Moves the values towards the one in the leaf's range that is nearest to 0. They stay as far from
// it as it is from 0, or rounding would leave a constant.
void ShrinkValues(const Leaf& leaf, double scale, HostTensor& tensor) {
  const Range range = leaf.spec.range.value_or(DTypeLimits(tensor.dtype));
  const Number centre = std::clamp<Number>(0, range.min, range.max);
  std::byte* const data = MutableViewOf(tensor).data;
  Number furthest = 0;
  for (size_t at = 0; at < tensor.bytes.size(); at += DTypeBytes(tensor.dtype)) {
    furthest = std::max(furthest, std::abs(Load(tensor.dtype, data + at) - centre));
  }
  if (furthest == 0) return;
  const Number factor = std::clamp<Number>(std::abs(centre) / furthest, scale, 1);
  for (size_t at = 0; at < tensor.bytes.size(); at += DTypeBytes(tensor.dtype)) {
    Store(tensor.dtype, centre + (Load(tensor.dtype, data + at) - centre) * factor, data + at);
  }
}

bool HasNoNan(const HostTensor& tensor) {
  if (!IsFloating(tensor.dtype)) return true;
  const std::byte* const data = ViewOf(tensor).data;
  for (size_t at = 0; at < tensor.bytes.size(); at += DTypeBytes(tensor.dtype)) {
    if (std::isnan(Load(tensor.dtype, data + at))) return false;
  }
  return true;
}

// The least lengths from `lengths` up at which no formula is negative. Shorter requests are
// refused.
Lengths ShortestWithFormulas(const Signature& signature, Lengths lengths, const Lengths& longest) {
  Dims sizes(signature.labels.size(), kGuessedSize);
  while (lengths != longest) {
    std::ranges::copy(lengths, sizes.begin());
    if (signature.EvaluateFormulas({sizes.data(), sizes.size()}).ok()) break;
    for (size_t label = 0; label < lengths.size(); ++label) {
      const Length& length = signature.lengths[label];
      const int64_t step = length.spec.multiple_of + length.RoundDown(lengths[label] / 65536);
      lengths[label] = std::min(lengths[label] + step, longest[label]);
    }
  }
  return lengths;
}

}  // namespace

bool HasNan(const Answer& answer) { return !std::ranges::all_of(answer, HasNoNan); }

bool HasUnstatedSizes(const Signature& signature) {
  return std::ranges::any_of(signature.inputs, [](const Leaf& leaf) {
    return leaf.Has(Axis::Kind::kModel) || leaf.Has(Axis::Kind::kAny);
  });
}

absl::StatusOr<Samples> Samples::Find(const Signature& signature, const Pricing& pricing,
                                      std::span<const OwnedItem> examples, BatchRunner& runner) {
  Samples samples(signature);
  for (const Length& length : signature.input_lengths()) {
    samples.shortest_.push_back(length.spec.min);
    samples.longest_.push_back(*length.spec.max);
  }
  samples.shortest_ = ShortestWithFormulas(signature, samples.shortest_, samples.longest_);
  const auto fits = [&](const Lengths& lengths) {
    return pricing.Elements(Work::OfRow(lengths)) <= static_cast<double>(pricing.max_elements);
  };
  while (!fits(samples.longest_) && samples.longest_ != samples.shortest_) {
    for (size_t label = 0; label < samples.longest_.size(); ++label) {
      samples.longest_[label] =
          std::max(samples.shortest_[label],
                   signature.lengths[label].RoundDown(samples.longest_[label] * 15 / 16));
    }
  }

  if (HasUnstatedSizes(signature) && !examples.empty()) {
    samples.unsuited_ = "the annotation leaves sizes open";
  } else {
    ABSL_RETURN_IF_ERROR(samples.TryRandom(runner));
  }
  if (samples.unsuited_.empty()) {
    samples.KeepExamples(examples, samples.made_.back().first_row().key);
    return samples;
  }
  samples.source_ = examples.empty() ? Source::kNone : Source::kExamples;
  if (examples.empty()) return samples;
  samples.KeepExamples(examples, examples.front().first_row().key);
  Tally tally;
  for (const Row* row : samples.examples_) {
    ABSL_RETURN_IF_ERROR(About("an example", TimeBatch(signature, runner, {row}).status()));
    tally.Add(row->lengths);
  }
  samples.longest_ = tally.longest;
  return samples;
}

// People write a huge `max` to mean no limit, so it is approached by doubling. Failures are left to
// TryRandom.
absl::Status Samples::LimitReach(BatchRunner& runner) {
  const auto cells = [](const Lengths& lengths) {
    return std::max(Work::OfRow(lengths).cells, 1.0);
  };
  const auto steps = static_cast<int>(std::ceil(std::log2(cells(longest_) / cells(shortest_))));
  for (int step = 0; step < steps && !cut_short_; ++step) {
    const Lengths lengths = Between(static_cast<double>(step) / steps);
    if (cells(lengths) < kCellsAlwaysTried) continue;
    const absl::StatusOr<const Row*> row = Make(lengths, /*seed=*/0);
    if (!row.ok()) break;
    const absl::StatusOr<double> seconds = TimeBatch(*signature_, runner, {*row});
    if (FaultOf(seconds.status()) == BatchFault::kDeviceLost) return seconds.status();
    cut_short_ = seconds.value_or(0) > kSlowRowSeconds || made_.back().bytes() > kLargeRowBytes;
    if (cut_short_) longest_ = lengths;
  }
  return absl::OkStatus();
}

// Sets `unsuited_` if no random values suit the model. An error if values that suit it at one
// length fail at an end of the legal range.
absl::Status Samples::TryRandom(BatchRunner& runner) {
  ABSL_RETURN_IF_ERROR(LimitReach(runner));
  std::string first_failure;
  std::string bad_end;
  for (narrowing_ = 0; narrowing_ < std::ssize(kNarrowings); ++narrowing_) {
    ABSL_ASSIGN_OR_RETURN(Trial trial, TryAt(Between(0.6), runner));
    const bool middle_suits = trial.outcome == Trial::kSuits;
    if (middle_suits) {
      ABSL_ASSIGN_OR_RETURN(trial, TryAt(shortest_, runner));
    }
    // One short row may well give NaN, as a variance does; that is its right answer.
    if (middle_suits && trial.outcome != Trial::kFails) {
      ABSL_ASSIGN_OR_RETURN(trial, TryAt(longest_, runner));
    }
    if (trial.outcome == Trial::kSuits) return absl::OkStatus();
    std::string& finding = middle_suits && trial.outcome == Trial::kFails ? bad_end : first_failure;
    if (finding.empty()) finding = std::move(trial.finding);
  }
  unsuited_ = first_failure;
  if (bad_end.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      bad_end +
      "; set min and max under lengths to what it takes, or export it with dynamic lengths");
}

// An error only if the device is lost.
auto Samples::TryAt(const Lengths& lengths, BatchRunner& runner) -> absl::StatusOr<Trial> {
  const absl::StatusOr<const Row*> row = Make(lengths, /*seed=*/0);
  const absl::StatusOr<std::vector<Answer>> answers =
      row.ok() ? RunBatch(*signature_, runner, {*row}) : row.status();
  if (FaultOf(answers.status()) == BatchFault::kDeviceLost) return answers.status();
  if (!answers.ok()) {
    return Trial{Trial::kFails, absl::StrCat("the model fails ", answers.status().message())};
  }
  if (!HasNan(answers->front())) return Trial{Trial::kSuits};
  return Trial{Trial::kGivesNan,
               "random inputs make the model answer NaN on " + DescribeBatch(*signature_, {*row})};
}

void Samples::KeepExamples(std::span<const OwnedItem> examples, BatchKey key) {
  for (const OwnedItem& example : examples) {
    if (example.first_row().key == key) examples_.push_back(&example.first_row());
  }
}

Lengths Samples::Between(double share) const {
  Lengths lengths;
  for (size_t label = 0; label < longest_.size(); ++label) {
    const int64_t step = signature_->lengths[label].spec.multiple_of;
    const auto least = static_cast<double>(std::max(shortest_[label], step));
    const double length = least * std::pow(static_cast<double>(longest_[label]) / least, share);
    const int64_t legal = std::llround(length / static_cast<double>(step)) * step;
    lengths.push_back(std::clamp(legal, shortest_[label], longest_[label]));
  }
  return lengths;
}

absl::StatusOr<const Row*> Samples::Make(const Lengths& lengths, uint64_t seed) {
  if (source_ == Source::kExamples) {
    Rows long_enough = examples_;
    std::erase_if(long_enough, [&](const Row* row) {
      return !std::ranges::equal(row->lengths, lengths, std::greater_equal());
    });
    const Rows& sources = long_enough.empty() ? examples_ : long_enough;
    return Crop(*sources[seed % sources.size()], lengths);
  }
  NamedTensors tensors;
  for (const Leaf& leaf : signature_->inputs) {
    if (!leaf.required()) continue;
    Dims dims;
    for (const LeafAxis& axis : leaf.item_axes) {
      const bool fixed = axis.kind == Axis::Kind::kFixed;
      dims.push_back(axis.is_length() ? lengths[axis.id] : (fixed ? axis.size : kGuessedSize));
    }
    // Inputs with no batch axis are the same for every seed, so that the rows' keys are.
    const uint64_t own_seed =
        (leaf.batched() ? seed * signature_->inputs.size() : 0) + tensors.size();
    tensors.push_back(
        {.name = leaf.spec.wire_name, .tensor = MakeHostTensor(leaf.spec.dtype, dims)});
    FillRandomly(tensors.back().tensor, RangeForRow(*signature_, leaf, lengths),
                 kNarrowings[narrowing_], own_seed);
  }
  ABSL_ASSIGN_OR_RETURN(OwnedItem item, OwnedItem::Create(*signature_, std::move(tensors)));
  return &made_.emplace_back(std::move(item)).first_row();
}

const Row* Samples::Shrink(const Row& row, double scale) {
  Row* shrunk = nullptr;
  for (size_t input = 0; input < row.inputs.size(); ++input) {
    const Leaf& leaf = signature_->inputs[input];
    if (!leaf.required() || !leaf.batched() || !IsFloating(leaf.spec.dtype)) continue;
    if (shrunk == nullptr) shrunk = &altered_.emplace_back(row);
    HostTensor& tensor = values_.emplace_back(ToHostTensor(row.inputs[input]));
    ShrinkValues(leaf, scale, tensor);
    shrunk->inputs[input] = ViewOf(tensor);
  }
  return shrunk;
}

const Row* Samples::Graft(const Row& start, const Row& rest) {
  if (rest.lengths.front() <= start.lengths.front()) return &start;
  Row& grafted = altered_.emplace_back(start);
  grafted.lengths = rest.lengths;
  for (size_t input = 0; input < start.inputs.size(); ++input) {
    const Leaf& leaf = signature_->inputs[input];
    if (leaf.spec.derive != Derive::kNone || !leaf.Has(Axis::Kind::kLength)) continue;
    HostTensor& tensor = values_.emplace_back(ToHostTensor(rest.inputs[input]));
    MutableView beginning = MutableViewOf(tensor);
    beginning.dims = start.inputs[input].dims;
    Copy(start.inputs[input], beginning);
    grafted.inputs[input] = ViewOf(tensor);
  }
  return &grafted;
}

const Row* Samples::Crop(const Row& row, const Lengths& lengths) {
  Row& cropped = altered_.emplace_back(row);
  for (size_t label = 0; label < lengths.size(); ++label) {
    cropped.lengths[label] = std::min(row.lengths[label], lengths[label]);
  }
  // Indices would point past the end of a length that was cut.
  for (const Leaf& leaf : signature_->inputs) {
    if (leaf.below >= 0) cropped.lengths[leaf.below] = row.lengths[leaf.below];
  }
  for (size_t input = 0; input < row.inputs.size(); ++input) {
    const Leaf& leaf = signature_->inputs[input];
    if (leaf.spec.derive != Derive::kNone) continue;
    const Form form = *Bindings(*signature_).Match(leaf, leaf.item_axes, row.inputs[input].dims);
    for (size_t axis = 0; axis < form.size(); ++axis) {
      if (!form[axis].axis->is_length()) continue;
      cropped.inputs[input].Narrow(axis,
                                   {.start = 0, .size = cropped.lengths[form[axis].axis->id]});
    }
  }
  return &cropped;
}

}  // namespace lengthwise
