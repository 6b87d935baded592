#include "core/scheduling/backlog.h"

#include <algorithm>
#include <ranges>

namespace lengthwise {

Backlog::Totals& Backlog::Totals::operator+=(const Totals& other) {
  requests += other.requests;
  rows += other.rows;
  bytes += other.bytes;
  cells += other.cells;
  cost += other.cost;
  return *this;
}

// A row with no lengths counts as one cell, and so does an empty one.
double Backlog::CellsOf(const Lengths& lengths) {
  return std::max(Work::OfRow(lengths).cells, 1.0);
}

void Backlog::Add(RequestId request, const Demand& demand, std::span<const double> costs,
                  TimePoint now) {
  Queue& queue = QueueOf(demand);
  Entry& entry = entries_[request] = {.demand = demand, .waiting = std::ssize(demand.rows)};
  entry.nodes.reserve(demand.rows.size());
  for (size_t index = 0; index < demand.rows.size(); ++index) {
    const Row& row = demand.rows[index];
    queue.nodes.push_back({.row = {.id = {.request = request, .index = index},
                                   .lengths = row.lengths,
                                   .key_hash = row.key.hash(),
                                   .arrived = now,
                                   .deadline = demand.deadline,
                                   .priority = demand.priority},
                           .cost = costs[index]});
    entry.nodes.emplace_back(std::prev(queue.nodes.end()));
    queue.totals += {.rows = 1, .cells = CellsOf(row.lengths), .cost = costs[index]};
  }
  queue.totals += {.requests = 1, .bytes = demand.bytes};
  if (demand.deadline != kNever) deadlines_.emplace(demand.deadline, request);
}

std::vector<WaitingRow> Backlog::Front(size_t most, TimePoint now) const {
  using Rest = std::ranges::subrange<std::list<Node>::const_iterator>;
  absl::InlinedVector<Rest, kLowestPriority> rests;  // The most urgent first.
  for (const Queue& queue : queues_) {
    if (!queue.nodes.empty()) rests.emplace_back(queue.nodes.begin(), queue.nodes.end());
  }
  std::vector<WaitingRow> rows;
  rows.reserve(std::min<size_t>(most, All().rows));
  while (rows.size() < most && !rests.empty()) {
    auto* next = rests.begin();
    for (auto* other = next + 1; other != rests.end(); ++other) {
      const WaitingRow& row = next->front().row;
      if (row.HalfwayToDeadline() <= now) break;
      if (other->front().row.WeightedWait(now) > row.WeightedWait(now)) next = other;
    }
    rows.push_back(next->front().row);
    if (next->advance(1).empty()) rests.erase(next);
  }
  return rows;
}

const Row* Backlog::Find(RowId row) const {
  const auto found = entries_.find(row.request);
  return found == entries_.end() ? nullptr : &found->second.demand.rows[row.index];
}

void Backlog::Take(RowId row) {
  Entry& entry = entries_.find(row.request)->second;
  Remove(entry, row.index);
  if (entry.waiting == 0) Forget(row.request, entry.demand);
}

int64_t Backlog::Drop(RequestId request) {
  const auto found = entries_.find(request);
  if (found == entries_.end()) return 0;
  Entry& entry = found->second;
  const int64_t dropped = entry.waiting;
  for (size_t row = 0; row < entry.nodes.size(); ++row) Remove(entry, row);
  Forget(request, entry.demand);
  return dropped;
}

RequestId Backlog::Last() const {
  const auto queue = std::ranges::find_if(std::views::reverse(queues_),
                                          [](const Queue& each) { return !each.nodes.empty(); });
  return queue->nodes.back().row.id.request;
}

std::optional<RequestId> Backlog::Expired(TimePoint now) const {
  if (NextDeadline() > now) return std::nullopt;
  return deadlines_.begin()->second;
}

Backlog::Totals Backlog::UpTo(int priority) const {
  Totals totals;
  for (const Queue& queue : std::span(queues_).first(priority)) totals += queue.totals;
  return totals;
}

void Backlog::Remove(Entry& entry, size_t row) {
  const std::optional<std::list<Node>::iterator> node = std::exchange(entry.nodes[row], {});
  if (!node) return;
  Queue& queue = QueueOf(entry.demand);
  queue.totals += {.rows = -1, .cells = -CellsOf((*node)->row.lengths), .cost = -(*node)->cost};
  queue.nodes.erase(*node);
  --entry.waiting;
}

void Backlog::Forget(RequestId request, const Demand& demand) {
  Queue& queue = QueueOf(demand);
  queue.totals += {.requests = -1, .bytes = -demand.bytes};
  // An empty queue sheds the rounding errors of its sums.
  if (queue.nodes.empty()) queue.totals = {};
  deadlines_.erase({demand.deadline, request});
  entries_.erase(request);
}

}  // namespace lengthwise
