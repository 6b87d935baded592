// The commands of `lengthwise-client`. Each writes its result to `out`; an error is for the user.
#ifndef LENGTHWISE_CLIENT_COMMANDS_H_
#define LENGTHWISE_CLIENT_COMMANDS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include "lengthwise/client.h"

namespace lengthwise::client {

// What `infer` and `bench` put in every request.
struct RequestFlags {
  std::string model;  // Empty means the server's only model.
  std::string version;
  std::vector<std::string> outputs;
  std::optional<std::chrono::nanoseconds> timeout;
  std::optional<int> priority;
  std::optional<std::string> prompt_name;
  bool truncate = true;
  std::optional<int64_t> dimensions;
  bool answer = false;
  std::map<std::string, Parameter, std::less<>> parameters;
};

struct InferFlags {
  RequestFlags request;
  std::optional<std::string> data;  // The JSON itself, in place of `file`.
  std::optional<std::string> text;  // Or the item as plain text.
  std::optional<std::string> text_pair;
  std::string file = "-";
};

struct BenchFlags {
  RequestFlags request;
  std::string workload = "text";
  std::optional<std::string> requests_file;  // In place of `workload`.
  int concurrency = 32;
  std::optional<double> rate;  // In place of `concurrency`.
  // With neither limit: each request of the file once, or 1,000 of the workload.
  std::optional<int64_t> count;
  std::optional<std::chrono::nanoseconds> duration;
  int64_t warmup = 0;
  uint64_t seed = 0;
  std::optional<std::string> save_requests;
  std::optional<std::string> save_replies;
  bool json = false;
};

// Warnings, such as that an input was cut, go to `notes`.
absl::Status RunInfer(const ClientOptions& options, const InferFlags& flags, std::ostream& out,
                      std::ostream& notes);

// Lists each of the addresses. An error, after that, unless all of them are ready.
absl::Status RunStatus(const ClientOptions& options, std::ostream& out);

// An error, after the report, if any timed request failed. It never retries, which would hide that.
absl::Status RunBench(ClientOptions options, const BenchFlags& flags, std::ostream& out);

// The model that `flags` mean.
absl::StatusOr<ModelInfo> ChooseModel(Client& client, const RequestFlags& flags);

// `item` has its inputs or its text, and gains the rest.
InferRequest MakeRequest(const ModelInfo& model, const RequestFlags& flags, InferRequest item);

// Adds one that is written NAME=VALUE.
absl::Status AddParameter(std::string_view text, RequestFlags& flags);

// "250ms", "1m30s", or a plain number of seconds. It must be above zero and finite.
absl::StatusOr<std::chrono::nanoseconds> ParseDuration(std::string_view text);

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_COMMANDS_H_
