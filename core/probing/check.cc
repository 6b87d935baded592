#include "core/probing/check.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/rows/distinct.h"

namespace lengthwise {
namespace {

// The most that one batch may be expected to take: an ordinary one, and the one with the longest
// row.
constexpr double kUsualSeconds = 0.3;
constexpr double kLongestSeconds = 10;

constexpr size_t kMostExamplesPerBatch = 4;
constexpr double kMostRedraws = 12;

// The two that differ most come first, for a batch that has room for no more.
constexpr auto kScales = std::to_array<double>({1e-5, 1, 1e-2});

class Checker {
 public:
  Checker(const CheckSubject& subject, Samples& samples) : subject_(subject), samples_(samples) {
    while (reach_ > 0.05 && Seconds(4, samples.Between(reach_)) > kUsualSeconds) reach_ -= 0.05;
  }

  absl::StatusOr<CheckReport> Run() && {
    report_.stated = subject_.stated;
    if (!samples_.unsuited().empty()) {
      report_.notes.push_back(
          absl::StrCat("checked on the folder's examples, since ", samples_.unsuited()));
    }
    if (samples_.cut_short()) {
      report_.notes.push_back(absl::StrCat("did not try lengths past ",
                                           DescribeLengths(subject_.signature, samples_.Between(1)),
                                           ", which would take too long"));
    }
    ABSL_ASSIGN_OR_RETURN(const Row* middle, Make(At(0.6)));
    ABSL_ASSIGN_OR_RETURN(const Row* longer, Make(At(1)));
    ABSL_ASSIGN_OR_RETURN(bool agrees, Agrees({{middle}, {longer}, {middle}}, subject_.exact));
    if (!agrees) return Conclude(Verdict::kNotRepeatable);
    if (subject_.stated == Mixing::kAlone) return Conclude(Verdict::kAgrees);

    ABSL_ASSIGN_OR_RETURN(const std::vector<Rows> equal, EqualBatches());
    ABSL_ASSIGN_OR_RETURN(agrees, Agrees(equal, subject_.exact));
    if (!agrees) return Conclude(Verdict::kRowsInteract);
    ABSL_ASSIGN_OR_RETURN(agrees, AgreesAcrossScales(*middle));
    if (!agrees) return Conclude(Verdict::kRowsInteract);
    ABSL_ASSIGN_OR_RETURN(agrees, AgreesOnSharedCells(*longer));
    if (!agrees) return Conclude(Verdict::kRowsInteract);
    if (subject_.stated == Mixing::kEqualLengths) return Conclude(Verdict::kAgrees);

    ABSL_ASSIGN_OR_RETURN(const std::vector<Rows> mixed, MixedBatches());
    ABSL_ASSIGN_OR_RETURN(agrees, Agrees(mixed, subject_.serving));
    return Conclude(agrees ? Verdict::kAgrees : Verdict::kPaddingLeaks);
  }

 private:
  // Lengths from the shortest, at 0, to the longest that is quick to run, at 1.
  Lengths At(double share) const { return samples_.Between(share * reach_); }

  double Seconds(double rows, const Lengths& lengths) const {
    return subject_.pricing.costs->Seconds(Work::OfRow(lengths) * rows);
  }

  absl::StatusOr<const Row*> Make(const Lengths& lengths) {
    return samples_.Make(lengths, ++seed_);
  }

  absl::StatusOr<Rows> MakeAll(const std::vector<Lengths>& all) {
    Rows rows;
    for (const Lengths& lengths : all) {
      ABSL_ASSIGN_OR_RETURN(rows.emplace_back(), Make(lengths));
    }
    return rows;
  }

  absl::StatusOr<std::vector<Rows>> EqualBatches() {
    std::vector<Rows> batches;
    for (const double share : {0.3, 0.8}) {
      ABSL_ASSIGN_OR_RETURN(Rows rows, MakeAll(std::vector(3, At(share))));
      std::erase_if(rows,
                    [first = rows[0]](const Row* row) { return row->lengths != first->lengths; });
      batches.push_back(rows);
      batches.push_back({rows.back(), rows.front()});
    }
    return batches;
  }

  absl::StatusOr<std::vector<Rows>> MixedBatches() {
    std::vector<std::vector<Lengths>> plans = {
        {At(0.55)}, {At(0.4), At(1)}, {At(0.7), At(0), At(0.9), At(0.2), At(0.5)}};
    // One step of padding along each length, from an odd and from an even size.
    const Lengths longest = samples_.Between(1);
    for (size_t label = 0; label < longest.size(); ++label) {
      Lengths lengths = At(0.5);
      for (int step = 0; step < 2 && lengths[label] < longest[label]; ++step) {
        const Lengths shorter = lengths;
        lengths[label] += subject_.signature.lengths[label].spec.multiple_of;
        plans.push_back({shorter, lengths});
      }
    }
    if (Seconds(2, longest) <= kLongestSeconds) {
      plans.push_back({longest, At(0)});
    } else {
      report_.notes.push_back(absl::StrCat("did not pad to ",
                                           DescribeLengths(subject_.signature, longest),
                                           ", which would take too long"));
    }
    std::vector<Rows> batches;
    for (const std::vector<Lengths>& plan : plans) {
      ABSL_ASSIGN_OR_RETURN(batches.emplace_back(), MakeAll(plan));
    }
    for (size_t i = 0; i < samples_.examples().size(); ++i) {
      if (i % kMostExamplesPerBatch == 0) batches.emplace_back();
      batches.back().push_back(samples_.examples()[i]);
    }
    return batches;
  }

  // As many of the rows as the server would batch, less any that the model rejects alone.
  absl::StatusOr<Rows> Runnable(const Rows& rows) {
    Rows kept;
    Tally tally;
    for (const Row* row : rows) {
      auto lone = alone_.find(row);
      if (lone == alone_.end()) {
        lone = alone_.emplace(row, RunBatch(subject_.signature, subject_.exact, {row})).first;
      }
      if (FaultOf(lone->second.status()) == BatchFault::kDeviceLost) return lone->second.status();
      if (!lone->second.ok()) {
        if (!std::exchange(skipped_any_, true)) {
          report_.notes.push_back(absl::StrCat("left out inputs that the model rejects, as ",
                                               lone->second.status().message()));
        }
        continue;
      }
      tally.Add(row->lengths);
      if (!subject_.pricing.Fits(subject_.pricing.WorkOf(tally))) break;
      kept.push_back(row);
    }
    return kept;
  }

  // The batch's answers, which last as long as this. Null if it runs out of memory.
  absl::StatusOr<const std::vector<Answer>*> RunTogether(const Rows& rows, BatchRunner& runner) {
    absl::StatusOr<std::vector<Answer>> answers = RunBatch(subject_.signature, runner, rows);
    if (FaultOf(answers.status()) == BatchFault::kOutOfMemory) return nullptr;
    ABSL_RETURN_IF_ERROR(answers.status());
    return &together_.emplace_back(*std::move(answers));
  }

  // A near-tie depends on a row's values, and a leak on its place in its batch. So this gives the
  // row other values, and tells whether it then agrees.
  absl::StatusOr<bool> WasNearTie(Rows rows, size_t row, BatchRunner& runner) {
    Tally tally;
    for (const Row* each : rows) tally.Add(each->lengths);
    const double seconds = Seconds(static_cast<double>(rows.size()) + 1, tally.longest);
    const auto draws = static_cast<int>(std::clamp(kLongestSeconds / seconds, 2.0, kMostRedraws));
    const Lengths lengths = rows[row]->lengths;
    Comparison comparison(subject_.signature, subject_.tolerance);
    for (int draw = 0; draw < draws; ++draw) {
      ABSL_ASSIGN_OR_RETURN(rows[row], Make(lengths));
      ABSL_ASSIGN_OR_RETURN(const Rows runnable, Runnable(rows));
      if (runnable != rows) return false;
      ABSL_ASSIGN_OR_RETURN(const std::vector<Answer>* answers, RunTogether(rows, runner));
      if (answers == nullptr) return false;
      comparison.Add(alone_[rows[row]]->front(), (*answers)[row], "");
    }
    return comparison.Worst().acceptable();
  }

  absl::StatusOr<bool> Agrees(const std::vector<Rows>& batches, BatchRunner& runner) {
    Comparison comparison(subject_.signature, subject_.tolerance);
    together_.clear();
    for (const Rows& batch : batches) {
      ABSL_ASSIGN_OR_RETURN(const Rows rows, Runnable(batch));
      if (rows.empty()) continue;
      ABSL_ASSIGN_OR_RETURN(const std::vector<Answer>* answers, RunTogether(rows, runner));
      for (size_t i = 0; answers != nullptr && i < rows.size(); ++i) {
        const Answer& alone = alone_[rows[i]]->front();
        if (MayBeNearTies(subject_.signature, subject_.tolerance, alone, (*answers)[i])) {
          ABSL_ASSIGN_OR_RETURN(const bool tie, WasNearTie(rows, i, runner));
          if (tie) continue;
          // Judged alone, or the rows that agree would average it away.
          Comparison lone(subject_.signature, subject_.tolerance);
          lone.Add(alone, (*answers)[i], Where(*rows[i], rows));
          report_.worst = lone.Worst();
          return false;
        }
        comparison.Add(alone, (*answers)[i], Where(*rows[i], rows));
      }
    }
    compared_all_ &= !together_.empty();
    const Difference worst = comparison.Worst();
    if (report_.worst.output.empty() ||
        worst.error / worst.allowed > report_.worst.error / report_.worst.allowed) {
      report_.worst = worst;
    }
    return worst.acceptable();
  }

  // Finds what depends on a batch's extremes, such as a floor set below its loudest value.
  absl::StatusOr<bool> AgreesAcrossScales(const Row& row) {
    std::map<const Row*, double> scale_of;
    Rows rows;
    for (const double scale : kScales) {
      const Row* const shrunk = samples_.Shrink(row, scale);
      if (shrunk == nullptr) return true;
      ABSL_ASSIGN_OR_RETURN(const Rows runnable, Runnable({shrunk}));
      if (runnable.empty() || HasNan(alone_[shrunk]->front())) continue;
      scale_of[shrunk] = scale;
      rows.push_back(shrunk);
    }
    ABSL_ASSIGN_OR_RETURN(rows, Runnable(rows));
    if (rows.size() < 2) return true;
    ABSL_ASSIGN_OR_RETURN(const std::vector<Answer>* mixed, RunTogether(rows, subject_.exact));
    for (size_t i = 0; mixed != nullptr && i < rows.size(); ++i) {
      const Difference from_lone = Compare(alone_[rows[i]]->front(), (*mixed)[i]);
      if (from_lone.acceptable()) continue;
      // Rounding differs with a batch's shape, and can be large beside a tiny answer. Among copies
      // of itself the row has the same shape, so only its neighbours' values can change it.
      ABSL_ASSIGN_OR_RETURN(const std::vector<Answer>* alike,
                            RunTogether(Rows(rows.size(), rows[i]), subject_.exact));
      if (alike == nullptr || Compare((*alike)[i], (*mixed)[i]).acceptable()) continue;
      report_.worst = from_lone;
      report_.worst.where = absl::StrFormat("%s that differ in scale, its own being %g",
                                            Where(*rows[i], rows), scale_of[rows[i]]);
      return false;
    }
    return true;
  }

  // Rows that part from `row` early and late, and one that ends where the first of them parts.
  absl::StatusOr<bool> AgreesOnSharedCells(const Row& row) {
    if (!TakesSharedCells(subject_.signature)) return true;
    const bool mixes_lengths = subject_.stated == Mixing::kPadded;
    const Row* const first = samples_.Crop(row, At(0.6));
    std::vector<Row> rows = {*first};
    for (const double share : {0.3, 0.5}) {
      ABSL_ASSIGN_OR_RETURN(const Row* other, Make(At(mixes_lengths ? 1.1 - share : 0.6)));
      rows.push_back(*samples_.Graft(*samples_.Crop(row, At(share)), *other));
    }
    if (mixes_lengths) rows.push_back(*samples_.Crop(row, At(0.3)));
    linked_rows_ = std::move(rows);
    linked_.emplace(subject_.signature, linked_rows_, /*links_prefixes=*/true);
    Rows batch;
    for (const Row& each : linked_->rows()) batch.push_back(&each);
    return Agrees({batch}, subject_.serving);
  }

  Difference Compare(const Answer& expected, const Answer& actual) const {
    Comparison comparison(subject_.signature, subject_.tolerance);
    comparison.Add(expected, actual, "");
    return comparison.Worst();
  }

  std::string Where(const Row& row, const Rows& batch) const {
    const std::string own = absl::StrCat("for ", DescribeBatch(subject_.signature, {&row}));
    if (batch.size() == 1) return own;
    return absl::StrCat(own, " among ", DescribeBatch(subject_.signature, batch));
  }

  CheckReport Conclude(Verdict verdict) {
    report_.verdict =
        verdict == Verdict::kAgrees && !compared_all_ ? Verdict::kInconclusive : verdict;
    return std::move(report_);
  }

  const CheckSubject& subject_;
  Samples& samples_;
  double reach_ = 1;
  uint64_t seed_ = 0;
  std::map<const Row*, absl::StatusOr<std::vector<Answer>>> alone_;
  std::deque<std::vector<Answer>> together_;
  std::vector<Row> linked_rows_;
  std::optional<DistinctRows> linked_;  // It outlasts its trial, since `alone_` goes by address.
  bool skipped_any_ = false;
  bool compared_all_ = true;
  CheckReport report_;
};

std::string DescribeVerdict(Verdict verdict, const Difference& worst) {
  switch (verdict) {
    case Verdict::kAgrees:
      return absl::StrFormat("batched answers agree with lone ones: the worst error is %.2g, in %s",
                             worst.error, worst.output);
    case Verdict::kPaddingLeaks:
      return absl::StrCat(
          "padding changes answers: ", worst.Describe(),
          ". Give the model a mask or lengths (derive: mask) and use them wherever it "
          "mixes positions, or export it with lengthwise.export, which adds them");
    case Verdict::kRowsInteract:
      return absl::StrCat(
          "rows of a batch affect each other: ", worst.Describe(),
          ". Look for a reduction over the batch axis, batch norm in training mode, or "
          "b in the wrong place in a shape");
    case Verdict::kNotRepeatable:
      return absl::StrCat(
          "the model is not repeatable: run twice, ", worst.Describe(),
          ". Call eval() before exporting, to turn dropout off; if it is meant to be "
          "random, set check: {on_mismatch: allow}");
    case Verdict::kInconclusive:
    case Verdict::kUnchecked:
      break;
  }
  return "batched answers were not compared with lone ones";
}

}  // namespace

std::string CheckReport::Describe() const {
  std::string finding = DescribeVerdict(verdict, worst);
  if (stated == Mixing::kPadded || !Passed()) return finding;
  if (stated == Mixing::kAlone) return "each row runs alone, as mixing: alone asks";
  return "only equal lengths share a batch, as mixing: equal_lengths asks; " + finding;
}

Mixing CheckReport::SafeMixing() const {
  if (verdict == Verdict::kPaddingLeaks) return Mixing::kEqualLengths;
  const bool trusted = verdict == Verdict::kAgrees || verdict == Verdict::kUnchecked;
  return trusted ? Mixing::kPadded : Mixing::kAlone;
}

absl::StatusOr<CheckReport> Check(const CheckSubject& subject, Samples& samples) {
  return Checker(subject, samples).Run();
}

}  // namespace lengthwise
