#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

#include "client/address.h"
#include "client/commands.h"
#include "client/load.h"
#include "client/report.h"
#include "client/request_json.h"
#include "client/workload.h"
#include "core/base/status.h"

namespace lengthwise::client {
namespace {

constexpr int64_t kDefaultCount = 1000;
constexpr int64_t kMaxGenerated = 50'000;  // A longer run goes round the set again.
constexpr double kMinRate = 0.001;
constexpr double kMaxRate = 1e7;

bool SameFile(const std::optional<std::string>& one, const std::optional<std::string>& other) {
  if (!one || !other) return false;
  std::error_code missing;
  return *one == *other || std::filesystem::equivalent(*one, *other, missing);
}

absl::Status CheckFlags(const BenchFlags& flags) {
  if (flags.concurrency < 1 || flags.concurrency > kMaxInFlight) {
    return Invalid("--concurrency must be from 1 to %d, got %d", kMaxInFlight, flags.concurrency);
  }
  if (flags.rate && !(*flags.rate >= kMinRate && *flags.rate <= kMaxRate)) {
    return Invalid("--rate must be from %g to %.0f requests per second, got %g", kMinRate, kMaxRate,
                   *flags.rate);
  }
  if (flags.count && *flags.count < 1) {
    return Invalid("--count must be at least 1, got %d", *flags.count);
  }
  if (flags.warmup < 0) return Invalid("--warmup must be at least 0, got %d", flags.warmup);
  if (SameFile(flags.requests_file, flags.save_replies) ||
      SameFile(flags.requests_file, flags.save_requests) ||
      SameFile(flags.save_requests, flags.save_replies)) {
    return Invalid("--requests, --save-requests and --save-replies each need a file of their own");
  }
  return ParseWorkload(flags.workload).status();
}

absl::StatusOr<std::vector<InferRequest>> MakeItems(const ModelInfo& model,
                                                    const BenchFlags& flags) {
  if (flags.requests_file) return ReadInputLines(*flags.requests_file, model);
  ABSL_ASSIGN_OR_RETURN(const Workload workload, ParseWorkload(flags.workload));
  const int64_t wanted = flags.count.value_or(flags.duration ? kMaxGenerated : kDefaultCount);
  const WorkloadOptions options{
      .workload = workload, .seed = flags.seed, .count = std::min(wanted, kMaxGenerated)};
  ABSL_ASSIGN_OR_RETURN(std::vector<NamedTensors> inputs, GenerateInputs(model, options));
  std::vector<InferRequest> items(inputs.size());
  for (size_t i = 0; i < items.size(); ++i) items[i].inputs = std::move(inputs[i]);
  return items;
}

absl::StatusOr<std::vector<InferRequest>> MakeRequests(Client& client, const BenchFlags& flags) {
  ABSL_ASSIGN_OR_RETURN(const ModelInfo model, ChooseModel(client, flags.request));
  ABSL_ASSIGN_OR_RETURN(std::vector<InferRequest> requests, MakeItems(model, flags));
  for (InferRequest& each : requests) each = MakeRequest(model, flags.request, std::move(each));
  return requests;
}

absl::Status Close(std::ofstream& file, const std::string& path) {
  if (file.is_open()) file.close();
  return file ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write " + path);
}

absl::Status SaveRequests(std::span<const InferRequest> requests, const std::string& path) {
  std::ofstream file(path);
  for (size_t i = 0; i < requests.size() && file; ++i) {
    file << FormatInputs(requests[i]) << '\n';
  }
  return Close(file, path);
}

absl::Status SaveReplies(std::span<const std::optional<NamedTensors>> replies,
                         const std::string& path) {
  std::ofstream file(path);
  for (size_t i = 0; i < replies.size() && file; ++i) {
    if (!replies[i]) continue;
    file << R"({"index":)" << i << R"(,"outputs":)" << FormatTensors(*replies[i]) << "}\n";
  }
  return Close(file, path);
}

LoadPlan MakePlan(const BenchFlags& flags, std::span<const InferRequest> requests) {
  LoadPlan plan{.concurrency = flags.concurrency,
                .rate = flags.rate,
                .count = flags.count,
                .duration = flags.duration,
                .seed = flags.seed,
                .keep_replies = flags.save_replies.has_value()};
  if (!plan.count && !plan.duration) {
    plan.count = flags.requests_file ? std::ssize(requests) : kDefaultCount;
  }
  return plan;
}

absl::Status Verdict(const LoadResult& result) {
  if (result.requests == 0)
    return Invalid("no request was due in time; raise --duration or --rate");
  if (result.failures.empty()) return absl::OkStatus();
  const auto& [code, failures] = *std::ranges::max_element(
      result.failures, {}, [](const auto& entry) { return entry.second.count; });
  return {code, absl::StrFormat("%d of %d requests failed, for example: %s", result.errors(),
                                result.requests, failures.first_message)};
}

}  // namespace

absl::Status RunBench(ClientOptions options, const BenchFlags& flags, std::ostream& out) {
  ABSL_RETURN_IF_ERROR(CheckFlags(flags));
  options.retries = 0;
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Client::Create(options));
  ABSL_ASSIGN_OR_RETURN(const std::vector<InferRequest> requests, MakeRequests(*client, flags));
  if (flags.save_requests) {
    ABSL_RETURN_IF_ERROR(SaveRequests(requests, *flags.save_requests));
  }
  // A path that cannot be written should fail before the run, not after it.
  if (flags.save_replies) {
    ABSL_RETURN_IF_ERROR(SaveReplies({}, *flags.save_replies));
  }

  // Calls take turns on the connections, so this opens each of them before the timing starts.
  for (size_t left = ParseAddresses(options.address)->size() * options.connections; left > 0;
       --left) {
    ABSL_RETURN_IF_ERROR(client->IsLive().status());
  }
  RunLoad(*client, requests,
          {.concurrency = flags.concurrency,
           .rate = flags.rate,
           .count = flags.warmup,
           .seed = flags.seed});

  const LoadResult result = RunLoad(*client, requests, MakePlan(flags, requests));
  out << (flags.json ? FormatJsonReport(result) : FormatSummary(result));
  if (flags.save_replies) {
    ABSL_RETURN_IF_ERROR(SaveReplies(result.replies, *flags.save_replies));
  }
  return Verdict(result);
}

}  // namespace lengthwise::client
