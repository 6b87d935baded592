#include "core/scheduling/planner.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/log/absl_check.h"

#include "core/grouping/partition.h"
#include "core/scheduling/line.h"
#include "core/scheduling/trimming.h"

namespace lengthwise {
namespace {

// Partitions `rows`, whose keys are equal, and keeps their order inside each group.
void AddGroups(const Situation& situation, const Candidates& rows,
               std::vector<Candidates>& groups) {
  const BatchingRules& rules = *situation.rules;
  LengthTable table(rules.labels);
  for (const WaitingRow* row : rows) table.Add(row->lengths);
  const absl::StatusOr<Partition> partition =
      MakeGrouper(rules.batching, rules.mixing, situation.pricing)->Group(table);
  ABSL_CHECK_OK(partition.status());
  // Dealing the rows out again is quicker than sorting each group.
  std::vector<size_t> group_of(rows.size());
  for (const std::vector<int64_t>& group : *partition) {
    for (const int64_t item : group) group_of[item] = groups.size();
    groups.emplace_back().reserve(group.size());
  }
  for (size_t item = 0; item < rows.size(); ++item) groups[group_of[item]].push_back(rows[item]);
}

std::vector<Candidates> Group(const Situation& situation) {
  const std::vector<WaitingRow>& front = situation.front;
  if (front.size() == 1) return {{&front.front()}};
  std::vector<Candidates> groups;
  const auto key_of = [&](int64_t row) { return front[row].key_hash; };
  for (const std::vector<int64_t>& same_key : GroupByKey(std::ssize(front), key_of)) {
    Candidates rows;
    rows.reserve(same_key.size());
    for (const int64_t row : same_key) rows.push_back(&front[row]);
    AddGroups(situation, rows, groups);
  }
  return groups;
}

// The row whose group has to run whatever it costs, or null.
const WaitingRow* Leader(const Situation& situation) {
  const auto overdue = std::ranges::find_if(situation.front, [&](const WaitingRow& row) {
    return row.HalfwayToDeadline() <= situation.now;
  });
  if (overdue == situation.front.end()) return nullptr;
  if (situation.max_wait > Duration::zero()) return &*overdue;
  return &*std::find_if(situation.front.begin(), overdue, [&](const WaitingRow& row) {
    return row.priority < overdue->priority || 2 * row.crowd < overdue->crowd;
  });
}

// Keeps the first rows of `group` that fit one batch. Returns whether one more like the longest
// would pass a limit.
bool CutToLimits(const Pricing& pricing, Candidates& group) {
  Tally tally = TallyOf(group);
  if (pricing.Fits(pricing.WorkOf(tally))) {
    tally.Add(Lengths(tally.longest));
    return !pricing.Fits(pricing.WorkOf(tally));
  }
  tally = {};
  do {
    AddNext(group, tally);
  } while (pricing.Fits(pricing.WorkOf(tally)));
  group.resize(tally.rows - 1);
  return true;
}

TimePoint ReadyAt(const Situation& situation, const Candidates& group) {
  // Rows out of sight might fill it, and would never come into sight while it waits.
  if (std::ssize(situation.front) < situation.waiting_rows) return situation.now;
  TimePoint ready_at = kNever;
  for (const WaitingRow* row : group) {
    ready_at = std::min({ready_at, row->arrived + situation.max_wait, row->HalfwayToDeadline()});
  }
  return ready_at;
}

bool GrowsOnlyWhileItPays(const BatchingRules& rules) {
  return rules.cpu_workers > 0 && rules.batching.grouper == GrouperKind::kAdaptive;
}

double Score(const Situation& situation, const Candidates& group) {
  if (GrowsOnlyWhileItPays(*situation.rules)) {
    return static_cast<double>(situation.front.data() - group.front());
  }
  double waits = 0;
  for (const WaitingRow* row : group) waits += std::pow(row->WeightedWait(situation.now), 2);
  return waits / situation.Seconds(TallyOf(group));
}

// Empty if every group is held; `plan` then says for how long.
Candidates ChooseGroup(const Situation& situation, Plan& plan) {
  const WaitingRow* const leader = Leader(situation);
  Candidates best;
  double best_score = 0;
  for (Candidates& group : Group(situation)) {
    if (leader != nullptr) {
      const auto place = std::ranges::find(group, leader);
      if (place == group.end()) continue;
      std::rotate(group.begin(), place, place + 1);
    }
    const bool full = CutToLimits(situation.pricing, group);
    if (const TimePoint ready_at = ReadyAt(situation, group); !full && ready_at > situation.now) {
      plan.ask_again_at = std::min(plan.ask_again_at, ready_at);
    } else if (const double score = Score(situation, group); best.empty() || score > best_score) {
      best = std::move(group);
      best_score = score;
    }
  }
  return best;
}

// A batch gets the same share of the free cores as it has of the waiting work. So a lone request
// gets them all, and with a long queue each worker gets its own. A near deadline gets more.
int CoresFor(const Situation& situation, const Candidates& rows) {
  const auto [all, free, least] = situation.cores;
  if (situation.contended || least == free) return free;
  double cells = 0;
  TimePoint deadline = kNever;
  for (const WaitingRow* row : rows) {
    cells += CellsOf(row->lengths);
    deadline = std::min(deadline, row->deadline);
  }
  double cores = std::round(free * cells / situation.waiting_cells);
  if (deadline != kNever) {
    const double left = ToSeconds(std::max(deadline - situation.now, Duration(1)));
    cores = std::max(cores, std::ceil(all * situation.Seconds(TallyOf(rows)) / left));
  }
  return static_cast<int>(std::clamp<double>(cores, least, free));
}

}  // namespace

Plan Decide(const Situation& situation) {
  Plan plan;
  Candidates rows = ChooseGroup(situation, plan);
  if (rows.empty()) return plan;
  // The rest of a batch that was held until it was full would only be held again.
  if (situation.max_wait == Duration::zero() && rows.size() > 1) {
    if (GrowsOnlyWhileItPays(*situation.rules)) TrimToWhatPays(situation, rows);
    if (situation.contended) TrimToShortTurn(situation, rows);
    TrimToGrid(situation, rows);
  }
  plan = {.late = TrimToDeadlines(situation, rows)};
  if (!plan.late.empty()) return plan;
  plan.cores = CoresFor(situation, rows);
  plan.rows.reserve(rows.size());
  for (const WaitingRow* row : rows) plan.rows.push_back(row->id);
  std::ranges::sort(plan.rows);
  return plan;
}

}  // namespace lengthwise
