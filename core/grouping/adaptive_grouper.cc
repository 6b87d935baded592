#include "core/grouping/adaptive_grouper.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace lengthwise {
namespace {

// A batch stops growing once its time per row is this close to the best: more rows would only make
// their callers wait longer, and outgrow the processor's caches.
constexpr double kNearlyBest = 1.01;

constexpr double kNotLegal = std::numeric_limits<double>::infinity();

// For a device that runs any count of rows. Large batches need fewer choices than small ones.
std::vector<int64_t> RowCountsToTry(int64_t most) {
  constexpr int64_t kFineUpTo = 16;
  std::vector<int64_t> counts = Ladder(std::min(most, kFineUpTo), /*per_doubling=*/4);
  for (const int64_t count : Ladder(most, /*per_doubling=*/2)) {
    if (count > kFineUpTo) counts.push_back(count);
  }
  return counts;
}

// The items that have the same lengths on the grid.
struct Bin {
  Lengths lengths;
  Work row;
  double order = 0;
  int64_t start = 0;  // Its first position in the sorted order.
  int64_t size = 0;
};

// One run of the dynamic programme.
class Partitioner {
 public:
  Partitioner(const Pricing& pricing, const LengthTable& table) : pricing_(pricing) {
    const std::vector<int64_t>& steps = pricing.grid.row_steps;
    rungs_ = steps.empty() ? RowCountsToTry(pricing.max_rows) : steps;
    Sort(table);
    least_seconds_.resize(table.size() + 1);
    last_batch_rows_.resize(table.size() + 1);
  }

  Partition Split() && {
    for (const Bin& bin : bins_) {
      PriceRungs(bin);
      for (int64_t end = bin.start + 1; end <= bin.start + bin.size; ++end) {
        bin.lengths.size() > 1 ? SolveSeveralLengths(bin, end) : SolveOneLength(bin, end);
      }
    }
    Partition partition;
    for (int64_t end = std::ssize(sorted_); end > 0; end -= last_batch_rows_[end]) {
      partition.emplace_back(sorted_.begin() + (end - last_batch_rows_[end]),
                             sorted_.begin() + end);
    }
    return partition;
  }

 private:
  // A counting sort, so items keep their order inside a bin.
  void Sort(const LengthTable& table) {
    const std::vector<size_t> bin_of = FillBins(table);
    std::vector<Bin*> ranked;
    ranked.reserve(bins_.size());
    for (Bin& bin : bins_) ranked.push_back(&bin);
    std::ranges::sort(ranked, [](const Bin* a, const Bin* b) {
      return std::tie(a->order, a->lengths) < std::tie(b->order, b->lengths);
    });
    int64_t position = 0;
    for (Bin* bin : ranked) bin->start = std::exchange(position, position + bin->size);

    sorted_.resize(table.size());
    std::vector<int64_t> placed(bins_.size());
    for (int64_t item = 0; item < table.size(); ++item) {
      sorted_[bins_[bin_of[item]].start + placed[bin_of[item]]++] = item;
    }
    std::ranges::sort(bins_, {}, &Bin::start);
  }

  // Returns each item's index in `bins_`.
  std::vector<size_t> FillBins(const LengthTable& table) {
    absl::flat_hash_map<Lengths, size_t> index_of;
    const auto find_bin = [&](int64_t item) {
      const auto [entry, is_new] =
          index_of.try_emplace(pricing_.grid.RoundLengths(table[item]), bins_.size());
      if (is_new) bins_.push_back(MakeBin(entry->first));
      return entry->second;
    };
    // With one length, most items repeat a recent one, and need no rounding or hashing.
    struct Recent {
      int64_t length = -1;
      size_t bin = 0;
    };
    std::array<Recent, 512> recent;
    std::vector<size_t> bin_of(table.size());
    for (int64_t item = 0; item < table.size(); ++item) {
      if (table.labels().size() == 1) {
        const int64_t length = table[item][0];
        Recent& seen = recent[static_cast<size_t>(length) % recent.size()];
        if (seen.length != length) seen = {.length = length, .bin = find_bin(item)};
        bin_of[item] = seen.bin;
      } else {
        bin_of[item] = find_bin(item);
      }
      ++bins_[bin_of[item]].size;
    }
    return bin_of;
  }

  Bin MakeBin(const Lengths& lengths) const {
    const Work row = Work::OfRow(lengths);
    const double order = lengths.size() == 1 ? row.cells : pricing_.costs->Seconds(row);
    return {.lengths = lengths, .row = row, .order = order};
  }

  double Seconds(const Work& row, int64_t rows) const {
    return pricing_.costs->Seconds(row * static_cast<double>(rows));
  }

  // Sets `rung_seconds_` to the times of the batches worth running at this bin's lengths.
  void PriceRungs(const Bin& bin) {
    // Joining two batches saves at most one's fixed cost, which is under a lone row's whole time.
    // Steps in the count of rows break that rule.
    if (pricing_.grid.row_steps.empty()) hopeless_ = Seconds(bin.row, 1);
    const double enough = kNearlyBest * pricing_.BestSecondsPerRow(bin.lengths);
    rung_seconds_.clear();
    for (const int64_t rows : rungs_) {
      if (!pricing_.Fits(bin.row * static_cast<double>(rows))) break;
      rung_seconds_.push_back(Seconds(bin.row, rows));
      const bool covers_all = rows >= bin.start + bin.size;
      if (covers_all || rung_seconds_.back() <= enough * static_cast<double>(rows)) break;
    }
  }

  // Finds the best way to run the first `end` sorted items.
  // `seconds_of(rung, rows)` is the time of a last batch of that many; infinite if it is not legal.
  template <typename SecondsOf>
  void Solve(int64_t end, const SecondsOf& seconds_of) {
    double least = kNotLegal;
    int64_t best_rows = 1;
    for (size_t rung = 0, rungs = rung_seconds_.size(); rung < rungs; ++rung) {
      const int64_t rows = std::min(rungs_[rung], end);
      const double total = least_seconds_[end - rows] + seconds_of(rung, rows);
      best_rows = total < least ? rows : best_rows;
      least = std::min(least, total);
      if (rows == end || total > least + hopeless_) break;
    }
    least_seconds_[end] = least;
    last_batch_rows_[end] = best_rows;
  }

  // With one length, the last item of a batch is its longest.
  void SolveOneLength(const Bin& bin, int64_t end) {
    Solve(end, [&](size_t rung, int64_t rows) {
      return rows == rungs_[rung] ? rung_seconds_[rung]
                                  : Seconds(bin.row, pricing_.grid.RoundRows(rows));
    });
  }

  void SolveSeveralLengths(const Bin& bin, int64_t end) {
    Lengths longest = bin.lengths;
    const Bin* reached = &bin;
    Solve(end, [&](size_t /*rung*/, int64_t rows) {
      while (reached->start > end - rows) Widen(longest, *--reached);
      const Work work = Work::OfRow(longest) * static_cast<double>(pricing_.grid.RoundRows(rows));
      return pricing_.Fits(work) ? pricing_.costs->Seconds(work) : kNotLegal;
    });
  }

  static void Widen(Lengths& longest, const Bin& bin) {
    for (size_t label = 0; label < longest.size(); ++label) {
      longest[label] = std::max(longest[label], bin.lengths[label]);
    }
  }

  const Pricing& pricing_;
  std::vector<int64_t> rungs_;  // The row counts to try.
  std::vector<Bin> bins_;
  std::vector<int64_t> sorted_;
  std::vector<double> rung_seconds_;
  double hopeless_ = kNotLegal;           // A last batch that loses by more cannot win by growing.
  std::vector<double> least_seconds_;     // By `end`, as in Solve.
  std::vector<int64_t> last_batch_rows_;  // The same.
};

}  // namespace

absl::StatusOr<Partition> AdaptiveGrouper::Group(const LengthTable& lengths) const {
  // Packed rows cost the same in any company, so the oldest go first.
  if (pricing_.packed || lengths.size() <= 1) return SingleGrouper().Group(lengths);
  return Partitioner(pricing_, lengths).Split();
}

}  // namespace lengthwise
