#include "bench/simulator/outcome.h"

#include <algorithm>
#include <cmath>

namespace lengthwise::simulator {

Duration Outcome::Percentile(double share) const {
  std::vector<Duration> latencies;
  latencies.reserve(requests.size());
  for (const Request& request : requests)
    latencies.push_back(request.latency.value_or(Duration::max()));
  const auto rank = latencies.begin() +
                    std::llround(std::ceil(share * static_cast<double>(latencies.size()))) - 1;
  std::ranges::nth_element(latencies, rank);
  return *rank;
}

double Outcome::AnsweredShare(absl::FunctionRef<bool(const Request&)> counts) const {
  const auto answered = [&](const Request& request) { return counts(request) && request.latency; };
  return static_cast<double>(std::ranges::count_if(requests, answered)) /
         static_cast<double>(std::ranges::count_if(requests, counts));
}

double Outcome::AnsweredShare(int64_t shortest, int64_t longest) const {
  return AnsweredShare([&](const Request& request) {
    return request.length >= shortest && request.length <= longest;
  });
}

}  // namespace lengthwise::simulator
