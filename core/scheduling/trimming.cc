#include "core/scheduling/trimming.h"

#include <algorithm>
#include <limits>

namespace lengthwise {
namespace {

// No caller feels a batch this short, and its cost is mostly the server's own, which is not timed.
constexpr double kUnfeltSeconds = 1e-3;

constexpr double kTurnSeconds = 0.01;
constexpr double kMostSlowdown = 1.1;

bool NearlyAsEfficient(const Situation& situation, const Tally& part, const Tally& whole) {
  return situation.Seconds(part) * whole.real.cells <=
         kMostSlowdown * situation.Seconds(whole) * part.real.cells;
}

// The cells that the first of `rows` after those of `tally` takes from the last of them.
int64_t SharedByNext(const Candidates& rows, const Tally& tally) {
  if (tally.rows == 0 || tally.rows == std::ssize(rows)) return 0;
  return rows[tally.rows]->SharedWith(*rows[tally.rows - 1]);
}

// With every free core.
TimePoint EndOf(const Situation& situation, const Tally& batch) {
  const Cores& cores = situation.cores;
  return situation.device_free_at + FromSeconds(situation.Seconds(batch) * cores.all / cores.free);
}

bool IsLateAlone(const Situation& situation, const WaitingRow& row) {
  Tally alone;
  alone.Add(row.lengths);
  return row.deadline < EndOf(situation, alone);
}

template <typename Predicate>
std::vector<RequestId> RequestsWhere(const Candidates& rows, const Predicate& predicate) {
  std::vector<RequestId> requests;
  for (const WaitingRow* row : rows) {
    if (predicate(*row)) requests.push_back(row->id.request);
  }
  return requests;
}

}  // namespace

void AddNext(const Candidates& rows, Tally& tally) {
  tally.Add(rows[tally.rows]->lengths, SharedByNext(rows, tally));
}

Tally TallyOf(const Candidates& rows) {
  Tally tally;
  while (tally.rows < std::ssize(rows)) AddNext(rows, tally);
  return tally;
}

void TrimToWhatPays(const Situation& situation, Candidates& rows) {
  const auto waiting = static_cast<double>(situation.waiting_rows);
  // The workers share what is saved, but a batch's callers bear all of its delay.
  const double sharers = std::min<double>(situation.rules->cpu_workers, waiting);
  Tally batch;
  double batch_seconds = 0;
  double shares_inside = 0;  // A row with less of a crowd than the next minds its delay more.
  double shares_before = 0;  // Of the rows before the latest one that shares no cells.
  double gain = 0;
  double best_gain = -std::numeric_limits<double>::infinity();
  int64_t best = 1;
  for (const WaitingRow* row : rows) {
    const auto inside = static_cast<double>(batch.rows);
    const int64_t shared = SharedByNext(rows, batch);
    if (shared == 0) shares_before = shares_inside;
    Tally alone;
    alone.Add(row->lengths, shared);
    batch.Add(row->lengths, shared);
    const double added = situation.Seconds(batch) - batch_seconds;
    batch_seconds += added;
    gain += (waiting - inside) * (situation.Seconds(alone) - added) / sharers -
            shares_before * row->crowd * added;
    shares_inside += 1 / row->crowd;
    // Padding makes the steps uneven, so a row that loses may be followed by ones that win.
    if ((gain >= best_gain || batch_seconds <= kUnfeltSeconds) && SharedByNext(rows, batch) == 0) {
      best_gain = gain;
      best = batch.rows;
    }
  }
  rows.resize(best);
}

void TrimToShortTurn(const Situation& situation, Candidates& rows) {
  const Tally whole = TallyOf(rows);
  Tally part;
  while (part.rows < whole.rows) {
    AddNext(rows, part);
    if (situation.Seconds(part) >= kTurnSeconds && NearlyAsEfficient(situation, part, whole)) break;
  }
  rows.resize(part.rows);
}

void TrimToGrid(const Situation& situation, Candidates& rows) {
  const ShapeGrid& grid = situation.pricing.grid;
  if (grid.total_steps.empty() || std::ssize(rows) == situation.waiting_rows) return;
  const Tally whole = TallyOf(rows);
  const int64_t size = grid.RoundTotal(static_cast<int64_t>(whole.real.steps));
  Tally part;
  for (const WaitingRow* row : rows) {
    if (grid.RoundTotal(static_cast<int64_t>(part.real.steps) + row->lengths.front()) == size)
      break;
    part.Add(row->lengths);
  }
  if (part.rows > 0 &&
      situation.Seconds(part) * whole.real.cells < situation.Seconds(whole) * part.real.cells) {
    rows.resize(part.rows);
  }
}

std::vector<RequestId> TrimToDeadlines(const Situation& situation, Candidates& rows) {
  const TimePoint nearest = std::ranges::min(rows, {}, &WaitingRow::deadline)->deadline;
  if (nearest == kNever) return {};
  const Tally whole = TallyOf(rows);
  const TimePoint whole_ends = EndOf(situation, whole);
  if (whole_ends <= nearest) return {};

  const auto late_alone = [&](const WaitingRow& row) { return IsLateAlone(situation, row); };
  if (situation.device_idle && std::ranges::all_of(situation.front, late_alone)) return {};
  if (std::vector<RequestId> late = RequestsWhere(rows, late_alone); !late.empty()) return late;

  std::ranges::stable_sort(rows, {}, &WaitingRow::deadline);
  Tally part;
  while (part.rows < whole.rows) {
    Tally grown = part;
    AddNext(rows, grown);
    if (EndOf(situation, grown) > nearest) break;
    part = grown;
  }
  if (situation.shed_priority && !NearlyAsEfficient(situation, part, whole)) {
    std::vector<RequestId> late = RequestsWhere(rows, [&](const WaitingRow& row) {
      return row.deadline < whole_ends && row.priority >= *situation.shed_priority;
    });
    if (!late.empty()) return late;
  }
  rows.resize(part.rows);
  return {};
}

}  // namespace lengthwise
