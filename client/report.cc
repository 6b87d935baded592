#include "client/report.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"

namespace lengthwise::client {
namespace {

struct Level {
  std::string_view name;
  int percent;
};

constexpr auto kLevels =
    std::to_array<Level>({{"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}});

double Seconds(const LoadResult& result) {
  return std::chrono::duration<double>(result.elapsed).count();
}

double Throughput(const LoadResult& result) {
  return result.latencies.empty() ? 0
                                  : static_cast<double>(result.latencies.size()) / Seconds(result);
}

double LatencyMs(const LoadResult& result, Level level) {
  return std::chrono::duration<double, std::milli>(Percentile(result.latencies, level.percent))
      .count();
}

}  // namespace

std::chrono::nanoseconds Percentile(std::span<const std::chrono::nanoseconds> sorted, int percent) {
  const size_t rank = (sorted.size() * percent + 99) / 100;
  return sorted[std::max<size_t>(rank, 1) - 1];
}

std::string FormatSummary(const LoadResult& result) {
  std::string text = absl::StrFormat("requests    %d in %.2f s\nthroughput  %.1f requests/s\n",
                                     result.requests, Seconds(result), Throughput(result));
  if (!result.latencies.empty()) {
    absl::StrAppend(&text, "latency ms");
    for (const Level level : kLevels) {
      absl::StrAppendFormat(&text, "  %s %.2f", level.name, LatencyMs(result, level));
    }
    absl::StrAppend(&text, "\n");
  }
  absl::StrAppendFormat(&text, "errors      %d\n", result.errors());
  for (const auto& [code, failures] : result.failures) {
    absl::StrAppendFormat(&text, "  %d %s, the first: %s\n", failures.count,
                          absl::StatusCodeToString(code), failures.first_message);
  }
  return text;
}

std::string FormatJsonReport(const LoadResult& result) {
  nlohmann::ordered_json report = {{"requests", result.requests},
                                   {"errors", result.errors()},
                                   {"errors_by_code", nlohmann::ordered_json::object()},
                                   {"seconds", Seconds(result)},
                                   {"requests_per_second", Throughput(result)}};
  for (const auto& [code, failures] : result.failures) {
    report["errors_by_code"][absl::StatusCodeToString(code)] = failures.count;
  }
  for (const Level level : kLevels) {
    nlohmann::ordered_json& latency = report[absl::StrCat(level.name, "_ms")];
    if (!result.latencies.empty()) latency = LatencyMs(result, level);
  }
  return report.dump() + "\n";
}

}  // namespace lengthwise::client
