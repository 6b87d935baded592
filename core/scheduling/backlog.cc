#include "core/scheduling/backlog.h"

#include <algorithm>
#include <ranges>

namespace lengthwise {

void Backlog::Add(RequestId request, const Demand& demand, std::span<const double> costs,
                  TimePoint now) {
  Entry& entry = entries_[request] = {.demand = demand, .waiting = std::ssize(demand.rows)};
  entry.places.resize(demand.rows.size());
  entry.waits.resize(demand.rows.size(), true);
  lines_[demand.priority - kHighestPriority].Add(request, demand, costs, now,
                                                 {entry.places.data(), entry.places.size()});
  if (demand.deadline != kNever) deadlines_.emplace(demand.deadline, request);
}

std::vector<WaitingRow> Backlog::Front(size_t most, TimePoint now) const {
  absl::InlinedVector<std::vector<WaitingRow>, kLowestPriority> fronts;  // The most urgent first.
  for (const Line& line : lines_) {
    if (line.totals().rows > 0) fronts.push_back(line.Front(most, now));
  }
  if (fronts.size() == 1) return std::move(fronts.front());
  using Rest = std::ranges::subrange<std::vector<WaitingRow>::iterator>;
  absl::InlinedVector<Rest, kLowestPriority> rests(fronts.begin(), fronts.end());
  std::vector<WaitingRow> rows;
  rows.reserve(std::min<size_t>(most, All().rows));
  while (rows.size() < most && !rests.empty()) {
    auto* next = rests.begin();
    for (auto* other = next + 1; other != rests.end(); ++other) {
      const WaitingRow& row = next->front();
      if (row.HalfwayToDeadline() <= now) break;
      if (other->front().WeightedWait(now) > row.WeightedWait(now)) next = other;
    }
    rows.push_back(std::move(next->front()));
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
  if (entry.waits[row.index])
    lines_[entry.demand.priority - kHighestPriority].Charge(entry.places[row.index]);
  Remove(entry, row.index);
  if (entry.waiting == 0) Forget(row.request, entry.demand);
}

int64_t Backlog::Drop(RequestId request) {
  const auto found = entries_.find(request);
  if (found == entries_.end()) return 0;
  Entry& entry = found->second;
  const int64_t dropped = entry.waiting;
  for (size_t row = 0; row < entry.places.size(); ++row) Remove(entry, row);
  Forget(request, entry.demand);
  return dropped;
}

RequestId Backlog::Last() const {
  const auto has_rows = [](const Line& line) { return line.totals().rows > 0; };
  return std::ranges::find_if(std::views::reverse(lines_), has_rows)->Last();
}

std::optional<RequestId> Backlog::Expired(TimePoint now) const {
  if (NextDeadline() > now) return std::nullopt;
  return deadlines_.begin()->second;
}

Totals Backlog::UpTo(int priority) const {
  Totals totals;
  for (const Line& line : std::span(lines_).first(priority)) totals += line.totals();
  return totals;
}

void Backlog::Remove(Entry& entry, size_t row) {
  if (!std::exchange(entry.waits[row], false)) return;
  lines_[entry.demand.priority - kHighestPriority].Remove(
      entry.places[row], --entry.waiting == 0 ? entry.demand.bytes : 0);
}

void Backlog::Forget(RequestId request, const Demand& demand) {
  deadlines_.erase({demand.deadline, request});
  entries_.erase(request);
}

}  // namespace lengthwise
