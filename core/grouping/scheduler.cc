#include "core/grouping/scheduler.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/log/absl_check.h"

#include "core/grouping/growth.h"
#include "core/grouping/partition.h"

namespace lengthwise {
namespace {

// Counted on top of every wait, so that rows which have only just arrived still rank by cost.
constexpr double kLeastWaitSeconds = 1e-6;

double FeltWait(const Waiting& row, TimePoint now) {
  return row.urgency * (ToSeconds(now - row.arrived) + kLeastWaitSeconds);
}

TimePoint HalfwayToDeadline(const Waiting& row) {
  return row.deadline == kNever ? kNever : row.arrived + (row.deadline - row.arrived) / 2;
}

}  // namespace

// The batch that one group would run now.
struct Scheduler::Offer {
  bool Beats(const Offer& other) const {
    return overdue_since != other.overdue_since ? overdue_since < other.overdue_since
                                                : score > other.score;
  }

  std::span<const int64_t> rows;
  double score = 0;
  TimePoint overdue_since = kNever;  // The arrival of its oldest row that is halfway to a deadline.
  TimePoint ready_at = kNever;
};

Scheduler::Scheduler(std::vector<std::string> labels, std::shared_ptr<const Grouper> grouper,
                     std::shared_ptr<Pricing> pricing, Duration max_wait)
    : labels_(std::move(labels)),
      grouper_(std::move(grouper)),
      pricing_(std::move(pricing)),
      max_wait_(max_wait) {}

void Scheduler::LimitElements(int64_t most) {
  pricing_->max_elements = std::clamp<int64_t>(most, 1, pricing_->max_elements);
}

Plan Scheduler::Decide(std::span<const Waiting> queue, TimePoint now) const {
  if (queue.size() == 1 && !holds_batches()) return {.run_now = {0}};
  const Partition groups = Group(queue, now);
  Plan plan;
  std::optional<Offer> best;
  for (const std::vector<int64_t>& group : groups) {
    const Offer offer = MakeOffer(queue, group, now);
    if (offer.ready_at > now) {
      plan.ask_again_at = std::min(plan.ask_again_at, offer.ready_at);
    } else if (!best || offer.Beats(*best)) {
      best = offer;
    }
  }
  if (!best) return plan;
  if (cpu_workers_ > 0 && !holds_batches())
    best->rows = best->rows.first(RowsThatPay(best->rows, queue, *pricing_, cpu_workers_));
  plan = {.run_now = {best->rows.begin(), best->rows.end()}};
  std::ranges::sort(plan.run_now);
  return plan;
}

// Each group comes back with the rows that feel the longest wait first.
Partition Scheduler::Group(std::span<const Waiting> queue, TimePoint now) const {
  std::vector<int64_t> ranked(queue.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  if (std::ranges::any_of(queue, [](const Waiting& row) { return row.urgency != 1; })) {
    std::ranges::stable_sort(ranked, std::greater(),
                             [&](int64_t row) { return FeltWait(queue[row], now); });
  }
  const auto same_key = [&](const Waiting& row) { return row.key == queue.front().key; };
  Partition groups;
  if (std::ranges::all_of(queue, same_key)) {
    AddGroups(queue, ranked, groups);
    return groups;
  }
  const auto key_of = [&](int64_t rank) { return queue[ranked[rank]].key; };
  for (std::vector<int64_t>& rows : GroupByKey(std::ssize(queue), key_of)) {
    for (int64_t& row : rows) row = ranked[row];
    AddGroups(queue, rows, groups);
  }
  return groups;
}

// Partitions `rows`, whose keys are equal, and keeps their order inside each group.
void Scheduler::AddGroups(std::span<const Waiting> queue, const std::vector<int64_t>& rows,
                          Partition& groups) const {
  LengthTable table(labels_);
  for (const int64_t row : rows) table.Add(queue[row].lengths);
  absl::StatusOr<Partition> partition = grouper_->Group(table);
  ABSL_CHECK_OK(partition.status());
  // Dealing the rows out again is quicker than sorting each group.
  std::vector<size_t> group_of(rows.size());
  for (std::vector<int64_t>& group : *partition) {
    for (const int64_t item : group) group_of[item] = groups.size();
    groups.emplace_back(std::move(group)).clear();
  }
  for (size_t item = 0; item < rows.size(); ++item) groups[group_of[item]].push_back(rows[item]);
}

Scheduler::Offer Scheduler::MakeOffer(std::span<const Waiting> queue,
                                      const std::vector<int64_t>& group, TimePoint now) const {
  Tally tally;
  for (const int64_t row : group) tally.Add(queue[row].lengths);
  Work work = pricing_->WorkOf(tally);
  size_t taken = group.size();
  if (!pricing_->Fits(work)) {
    tally = {};
    for (taken = 0; taken < group.size(); ++taken) {
      tally.Add(queue[group[taken]].lengths);
      const Work grown = pricing_->WorkOf(tally);
      if (!pricing_->Fits(grown)) break;
      work = grown;
    }
  }

  Offer offer{.rows = std::span(group).first(taken)};
  for (const int64_t row : offer.rows)
    offer.score += FeltWait(queue[row], now) * FeltWait(queue[row], now);
  offer.score /= pricing_->costs->Seconds(work);
  // On a CPU a cheap batch saves too little to make up for the older rows that it would pass.
  if (cpu_workers_ > 0) offer.score = FeltWait(queue[group.front()], now);
  for (const int64_t index : group) {
    const Waiting& row = queue[index];
    const TimePoint halfway = HalfwayToDeadline(row);
    if (halfway <= now) offer.overdue_since = std::min(offer.overdue_since, row.arrived);
    offer.ready_at = std::min({offer.ready_at, row.arrived + max_wait_, halfway});
  }
  if (holds_batches() && (taken < group.size() || IsFull(tally))) offer.ready_at = now;
  return offer;
}

// Whether one more row like its longest would pass a limit.
bool Scheduler::IsFull(Tally tally) const {
  tally.Add(Lengths(tally.longest));
  return !pricing_->Fits(pricing_->WorkOf(tally));
}

}  // namespace lengthwise
