#include "server/telemetry/request_log.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "spdlog/fmt/ranges.h"
#include "spdlog/spdlog.h"

#include "core/json/json.h"

namespace lengthwise {

std::string CallName(const RequestRecord& request) {
  if (request.method.empty()) return std::string(request.route);
  return absl::StrCat(request.method, " /", request.route);
}

void LogRequest(const RequestRecord& request) {
  std::string line = fmt::format("request trace_id={:02x} call=\"{}\" status={}",
                                 fmt::join(request.trace.id.trace, ""), CallName(request),
                                 absl::StatusCodeToString(request.code));
  const auto add_time = [&](std::string_view step, Duration time) {
    absl::StrAppendFormat(&line, " %s_ms=%.3f", step, 1e3 * ToSeconds(time));
  };
  if (!request.model.empty())
    absl::StrAppend(&line, " model=", FormatJson(request.model), " version=", request.version);
  const Timings& timings = request.timings;
  const bool ran = timings.last_batch.rows > 0;
  if (request.submitted) absl::StrAppend(&line, " rows=", request.rows);
  if (ran) absl::StrAppend(&line, " batch_rows=", timings.last_batch.rows);
  add_time("total", request.whole.end - request.whole.start);
  if (request.tokenizing) add_time("tokenize", request.tokenizing->end - request.tokenizing->start);
  if (request.submitted) add_time("queue", timings.queued);
  if (request.submitted && ran) {
    add_time("run", timings.running);
    add_time("reply", request.whole.end - *request.submitted - timings.queued - timings.running);
  }
  spdlog::info("{}", line);
}

}  // namespace lengthwise
