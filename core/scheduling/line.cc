#include "core/scheduling/line.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace lengthwise {
namespace {

// Callers that send alike still differ by chance in how much they have waiting. To heed that would
// upset the order of arrival for nothing, and cost a tenth of the goodput of a padded model.
void EvenOutChance(std::vector<WaitingRow>& rows) {
  constexpr double kByChance = 4;
  if (rows.size() < 2) return;
  std::vector<double> crowds(rows.size());
  std::ranges::transform(rows, crowds.begin(), &WaitingRow::crowd);
  const auto middle = crowds.begin() + std::ssize(crowds) / 2;
  std::ranges::nth_element(crowds, middle);
  const double usual = *middle;
  for (WaitingRow& row : rows) {
    if (row.crowd < kByChance * usual && usual < kByChance * row.crowd) row.crowd = usual;
  }
}

}  // namespace

Totals& Totals::operator+=(const Totals& other) {
  callers += other.callers;
  requests += other.requests;
  rows += other.rows;
  bytes += other.bytes;
  cells += other.cells;
  cost += other.cost;
  return *this;
}

// A row with no lengths counts as one cell, and so does an empty one.
double CellsOf(const Lengths& lengths) { return std::max(Work::OfRow(lengths).cells, 1.0); }

void Line::Add(RequestId request, const Demand& demand, std::span<const double> costs,
               TimePoint now, std::span<Place> places) {
  Totals added{.rows = std::ssize(costs),
               .bytes = demand.bytes,
               .cost = std::accumulate(costs.begin(), costs.end(), 0.0)};
  const double ends = served_ + Depth(demand, added.cost);
  Caller& caller =
      callers_.try_emplace(demand.caller, Caller{.id = demand.caller, .served = served_})
          .first->second;
  const RequestId first = demand.continues.value_or(request);
  Request& whole =
      requests_.try_emplace(first, Request{.id = first, .caller = &caller}).first->second;
  added.callers = caller.totals.rows == 0 ? 1 : 0;
  added.requests = whole.rows == 0 ? 1 : 0;

  const bool is_last = nodes_.empty() || nodes_.rbegin()->first <= ends;
  const auto behind = is_last ? nodes_.end() : nodes_.upper_bound(ends);
  for (size_t index = 0; index < costs.size(); ++index) {
    const Row& row = demand.rows[index];
    added.cells += CellsOf(row.lengths);
    places[index] = nodes_.emplace_hint(
        behind, ends,
        Node{.row = {.id = {.request = request, .index = index},
                     .lengths = row.lengths,
                     .shared = index > 0 ? row.SharedWith(&demand.rows[index - 1]) : 0,
                     .key_hash = row.key.hash(),
                     .arrived = now,
                     .deadline = demand.deadline,
                     .priority = demand.priority},
             .cost = costs[index],
             .request = &whole});
  }
  Count(caller, added);
  caller.most_requests = std::max(caller.most_requests, caller.totals.requests);
  whole.most_rows = std::max(whole.most_rows, whole.rows += added.rows);
}

// The cost that its caller has to be given before the last row of `demand` starts.
double Line::Depth(const Demand& demand, double cost) const {
  const auto rows = static_cast<double>(demand.rows.size());
  const Totals own = TotalsOf(demand.caller);
  // Each of the caller's other requests runs as many rows meanwhile, or as many as it has.
  const double beside = rows * static_cast<double>(own.requests);
  const bool passes_some = !demand.continues && beside < static_cast<double>(own.rows);
  return own.cost * (passes_some ? beside / static_cast<double>(own.rows) : 1) +
         cost * (rows - 1) / rows;
}

double Line::CostAhead(const Demand& demand, double cost) const {
  if (totals_.rows == 0) return 0;
  const double each = Depth(demand, cost) + totals_.cost / static_cast<double>(totals_.rows);
  return std::min(totals_.cost, each * static_cast<double>(totals_.callers));
}

void Line::Charge(Place place) {
  const Node& node = place->second;
  node.request->caller->served += node.cost;
  served_ += node.cost / static_cast<double>(totals_.callers);
}

void Line::Remove(Place place, int64_t bytes) {
  const auto& [row, cost, request] = place->second;
  Caller& caller = *request->caller;
  Count(caller, {.callers = caller.totals.rows == 1 ? -1 : 0,
                 .requests = --request->rows == 0 ? -1 : 0,
                 .rows = -1,
                 .bytes = -bytes,
                 .cells = -CellsOf(row.lengths),
                 .cost = -cost});
  if (request->rows == 0) requests_.erase(RequestId{request->id});
  if (caller.totals.rows == 0) callers_.erase(CallerId{caller.id});
  nodes_.erase(place);
  if (!nodes_.empty()) return;
  // An empty line sheds the rounding errors of its sums.
  totals_ = {};
  served_ = 0;
}

void Line::Count(Caller& caller, const Totals& change) {
  caller.totals += change;
  totals_ += change;
}

std::vector<WaitingRow> Line::Front(size_t most, TimePoint now) const {
  // A caller's few rows say little of what its rows cost, so so many average ones count with them.
  constexpr double kPriorRows = 16;
  // Less of a lead than so many average rows is a burst, or the luck of one batch.
  constexpr double kMostRowsAhead = 32;
  const double mean_cost = std::max(totals_.cost / static_cast<double>(totals_.rows), 1e-12);
  const auto costliness = [&](const Totals& own) {
    return (own.cost / mean_cost + kPriorRows) / (static_cast<double>(own.rows) + kPriorRows);
  };
  std::vector<WaitingRow> rows;
  rows.reserve(std::min(most, nodes_.size()));
  std::vector<size_t> ahead;
  double most_crowded = 1;
  for (auto next = nodes_.begin(); next != nodes_.end() && rows.size() < most; ++next) {
    const Request& request = *next->second.request;
    const Caller& caller = *request.caller;
    const auto others = static_cast<double>(caller.most_requests * request.most_rows - 1);
    if (totals_.callers > 1 && caller.served - served_ > kMostRowsAhead * mean_cost)
      ahead.push_back(rows.size());
    rows.emplace_back(next->second.row).crowd = 1 + others * costliness(caller.totals);
    most_crowded = std::max(most_crowded, rows.back().crowd);
  }
  for (const size_t row : ahead) rows[row].crowd = most_crowded;
  EvenOutChance(rows);
  const auto wait = [now](const WaitingRow& row) { return row.WeightedWait(now); };
  if (!std::ranges::is_sorted(rows, std::greater(), wait))
    std::ranges::stable_sort(rows, std::greater(), wait);
  return rows;
}

Totals Line::TotalsOf(CallerId caller) const {
  const auto found = callers_.find(caller);
  return found == callers_.end() ? Totals() : found->second.totals;
}

}  // namespace lengthwise
