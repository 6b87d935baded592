// The waiting rows of one priority, and the callers and requests that they belong to.
#ifndef LENGTHWISE_CORE_SCHEDULING_LINE_H_
#define LENGTHWISE_CORE_SCHEDULING_LINE_H_

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/container/node_hash_map.h"

#include "core/grouping/pricing.h"
#include "core/scheduling/demand.h"

namespace lengthwise {

struct Totals {
  Totals& operator+=(const Totals& other);

  int64_t callers = 0;
  int64_t requests = 0;
  int64_t rows = 0;
  int64_t bytes = 0;
  double cells = 0;
  double cost = 0;  // Seconds with each row at its best time, before CostModel::slowdown.
};

// What a row counts for in Totals.
double CellsOf(const Lengths& lengths);

// Callers have equal shares of the device. A caller's requests divide its share, and a request's
// rows divide that. Two things follow, and neither changes anything while all requests are alike.
//
// A request stands where it would end if all were served side by side at those rates, as in
// weighted fair queueing. That brings a short one to the front, however many rows wait.
//
// There, rows rank by their wait over their crowd. One of 2,048 rows that has waited for 10 s ranks
// with a lone row that has waited for 5 ms. Waits grow without bound, so nothing starves.
//
// Crowds are estimates, and a deadline cuts a wait short. So a caller that has had well over its
// share passes nobody until the others have caught up.
class Line {
  struct Node;

 public:
  using Place = std::multimap<double, Node>::iterator;

  // Gives `places` one entry for each row. `costs` has one too, in the unit of Totals.
  void Add(RequestId request, const Demand& demand, std::span<const double> costs, TimePoint now,
           std::span<Place> places);

  // `bytes` is what its demand holds if it is the last of that, and otherwise 0.
  void Remove(Place place, int64_t bytes);

  // The row is about to run. Call it before Remove.
  void Charge(Place place);

  // The first `most` rows, by weighted wait.
  std::vector<WaitingRow> Front(size_t most, TimePoint now) const;

  // The one that would run last. Requires one.
  RequestId Last() const { return nodes_.rbegin()->second.row.id.request; }

  // How much of its cost would run before `demand`, whose own is `cost`, has ended.
  double CostAhead(const Demand& demand, double cost) const;

  const Totals& totals() const { return totals_; }
  Totals TotalsOf(CallerId caller) const;

 private:
  // Both count the most that has waited at once since none did. Or else the last rows of a long
  // job, with all their waiting and hardly any crowd, would go ahead of everyone.
  struct Caller {
    CallerId id = 0;
    Totals totals;
    int64_t most_requests = 0;
    double served = 0;  // As `served_`, with which it starts, but by what it has really had.
  };

  struct Request {
    RequestId id = 0;  // Of its first slice.
    Caller* caller = nullptr;
    int64_t rows = 0;
    int64_t most_rows = 0;
  };

  struct Node {
    WaitingRow row;
    double cost = 0;
    Request* request = nullptr;
  };

  double Depth(const Demand& demand, double cost) const;
  void Count(Caller& caller, const Totals& change);

  std::multimap<double, Node> nodes_;  // By the value that `served_` would have at their end.
  absl::node_hash_map<CallerId, Caller> callers_;
  absl::node_hash_map<RequestId, Request> requests_;
  Totals totals_;
  double served_ = 0;  // What a caller who always had rows waiting would have had, in cost.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_SCHEDULING_LINE_H_
