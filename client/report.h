// The figures of a load test, for people and for scripts.
#ifndef LENGTHWISE_CLIENT_REPORT_H_
#define LENGTHWISE_CLIENT_REPORT_H_

#include <chrono>
#include <span>
#include <string>

#include "client/load.h"

namespace lengthwise::client {

// The least of `sorted`, which must not be empty, that `percent` of them do not exceed.
std::chrono::nanoseconds Percentile(std::span<const std::chrono::nanoseconds> sorted, int percent);

// Both end in a newline. Throughput and latency cover only the requests that succeeded.
std::string FormatSummary(const LoadResult& result);
std::string FormatJsonReport(const LoadResult& result);

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_REPORT_H_
