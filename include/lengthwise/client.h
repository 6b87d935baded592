// A client for a Lengthwise server. It needs no LibTorch.
//
//   ABSL_ASSIGN_OR_RETURN(auto client, Client::Create({.address = "127.0.0.1:8001"}));
//   InferRequest request{.model = "minilm"};
//   request.inputs["input_ids"] = MakeTensor<int64_t>({3}, {101, 2023, 102});  // Or set `text`.
//   ABSL_ASSIGN_OR_RETURN(InferReply reply, client->Infer(request));
//   ABSL_ASSIGN_OR_RETURN(auto embedding, Elements<float>(reply.outputs.at("embedding")));
#ifndef LENGTHWISE_CLIENT_H_
#define LENGTHWISE_CLIENT_H_

#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include "lengthwise/annotation.h"

namespace lengthwise::client {

// The structs here may gain fields, so set them by name and not by position.
struct TlsOptions {
  std::string ca_file;  // The authorities to trust, in PEM. Empty trusts the usual public ones.
  // For mutual TLS: this client's certificate chain and its private key, in PEM.
  std::string cert_file;
  std::string key_file;
};

struct ClientOptions {
  // HOST:PORT, with an IPv6 address in brackets. Calls take turns on several, between commas.
  std::string address = "127.0.0.1:8001";
  // To each address. At high rates, more let gRPC use more cores.
  int connections = 1;
  // Limits every call other than inference, which has a timeout of its own.
  std::chrono::nanoseconds query_timeout = std::chrono::seconds(10);
  // At 0, a call is tried once. Otherwise Unavailable sends it on to the next address; when all
  // have failed it waits, from 0.1 s doubling to 2 s, and goes round again, up to this many times.
  // A timeout covers all the tries.
  int retries = 0;
  // Unset leaves traffic unencrypted.
  std::optional<TlsOptions> tls;
  // Holds a bearer token to send with every call. Without TLS, anyone on the path can read it.
  std::string token_file;
  // A server that is silent for this long during a call is pinged, and has as long again to answer.
  // Otherwise it is taken for frozen, and its calls end with Unavailable. A new connection gets the
  // same time. Unset sends no pings, for a server or a proxy that forbids frequent ones.
  std::optional<std::chrono::nanoseconds> keepalive = std::chrono::seconds(4);
};

using NamedTensors = std::map<std::string, HostTensor, std::less<>>;

// None, one, or a batch.
using Texts = std::variant<std::monostate, std::string, std::vector<std::string>>;

using Parameter = std::variant<bool, int64_t, uint64_t, double, std::string>;

struct InferRequest {
  std::string model;
  std::string version;               // Empty asks for the highest that is ready.
  std::string id;                    // Comes back in the reply.
  NamedTensors inputs;               // With or without the batch axis; the reply does likewise.
  std::vector<std::string> outputs;  // Empty asks for all.
  // Counts from the start of the call. The server skips work that it cannot finish in time.
  std::optional<std::chrono::nanoseconds> timeout;
  // From 1, the most urgent, to 7. The server takes 4 if it is unset.
  std::optional<int> priority;

  // UTF-8, in place of `inputs`. The reply to a batch has a batch axis.
  Texts text = {};
  Texts text_pair = {};  // The second of each pair, for a model such as a reranker.
  // One of the model's prompts, to go before each text. "" leaves out its default.
  std::optional<std::string> prompt_name = {};
  // Whether a text that is too long is cut, as the model's library would, or refused.
  bool truncate = true;
  // Cuts an embedding to its first so many, and does not normalize it again.
  std::optional<int64_t> dimensions = {};

  // W3C Trace Context's headers, for the server to continue a trace. Empty ones are not sent.
  std::string traceparent = {};
  std::string tracestate = {};

  // Asks for the task's answer in place of the outputs. Embeddings come as the output "answer", and
  // labels, scores, entities and spans in the reply's `answers`.
  bool answer = false;
  // Any others, such as "input_type" or "top_k". The server refuses one that it does not know.
  std::map<std::string, Parameter, std::less<>> parameters = {};
};

struct InferReply {
  // Whether the server cut an input to the model's longest length.
  bool truncated() const;

  std::string model;
  std::string version;
  std::string id;
  NamedTensors outputs;
  std::map<std::string, Parameter, std::less<>> parameters;
  std::vector<std::string> answers = {};  // In JSON, one for each text or row.
  // Each row's own shape, for each output in which some rows are padded with zeros.
  std::map<std::string, std::vector<Dims>, std::less<>> shapes = {};
};

struct ServerInfo {
  std::string name;
  std::string version;
  std::vector<std::string> extensions;
};

// One version of one model in the server's repository.
struct ModelState {
  bool ready() const { return state == "READY"; }

  std::string name;
  std::string version;
  std::string state;   // Such as "READY", "LOADING" or "UNAVAILABLE".
  std::string reason;  // Why it is not ready.
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::kFloat32;
  Dims dims;  // With the batch axis. An axis that varies has size -1.
};

struct ModelInfo {
  std::string name;
  std::vector<std::string> versions;
  std::string platform;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  // Annotated shapes, ranges and lengths, such as "length.l_tok": "1..512".
  std::map<std::string, std::string, std::less<>> properties;
};

// A handle to an asynchronous call. It may be copied, dropped, or kept longer than its Client.
class Call {
 public:
  Call() = default;

  // Ends the call with Cancelled, unless it is already ending. Thread-safe, and does not wait.
  void Cancel() const;

 private:
  friend class Client;
  struct State;

  explicit Call(std::weak_ptr<State> state) : state_(std::move(state)) {}

  std::weak_ptr<State> state_;
};

// Thread-safe. Errors carry the server's code and message. Unavailable, which also covers a server
// that cannot be reached, is worth retrying; Internal also covers a malformed reply.
//
// A request that is too large for one message is sent in parts, and gets one reply. If
// the model is replaced meanwhile, they are all sent again.
//
// After fork(), a child of a process that had a client gets FailedPrecondition from every client.
class Client {
 public:
  using InferCallback = absl::AnyInvocable<void(absl::StatusOr<InferReply>) &&>;

  // Checks the options, and reads their files once. Connections open on first use, and again after
  // a failure.
  static absl::StatusOr<std::unique_ptr<Client>> Create(const ClientOptions& options = {});

  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Cancels the asynchronous calls in flight and waits for their callbacks, in which InferAsync
  // then gives Cancelled. Run from inside a callback it cannot wait, so the other callbacks may
  // outlive the client. Blocking calls must have returned.
  ~Client();

  absl::StatusOr<InferReply> Infer(const InferRequest& request);

  // Copies `request` and returns at once. If the result is OK, `done` runs exactly once, on another
  // thread; otherwise it never runs. It must not block or throw, and may start further calls.
  absl::StatusOr<Call> InferAsync(const InferRequest& request, InferCallback done);

  // These block, and ask one server. An empty `version` means the highest that is ready.
  absl::StatusOr<bool> IsLive();
  absl::StatusOr<bool> IsReady();
  absl::StatusOr<bool> IsModelReady(const std::string& model, const std::string& version = "");
  absl::StatusOr<ServerInfo> GetServerInfo();
  absl::StatusOr<ModelInfo> GetModelInfo(const std::string& model, const std::string& version = "");
  absl::StatusOr<std::vector<ModelState>> ListModels();

 private:
  class Impl;

  explicit Client(std::shared_ptr<Impl> impl);

  std::shared_ptr<Impl> impl_;
};

namespace internal {

template <typename T>
constexpr DType DTypeOf() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(double),
                "no DType stores this type");
  if (std::is_same_v<T, bool>) return DType::kBool;
  if (std::is_same_v<T, float>) return DType::kFloat32;
  if (std::is_same_v<T, double>) return DType::kFloat64;
  const DType narrowest = std::is_signed_v<T> ? DType::kInt8 : DType::kUint8;
  return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
}

absl::Status CheckDType(const HostTensor& tensor, DType wanted);

}  // namespace internal

// A tensor of row-major `values`. Infer checks that their number matches `dims`.
template <typename T>
HostTensor MakeTensor(const Dims& dims, const std::vector<T>& values) {
  HostTensor tensor{.dtype = internal::DTypeOf<T>(), .dims = dims, .bytes = {}};
  if constexpr (std::is_same_v<T, bool>) {
    tensor.bytes.assign(values.begin(), values.end());
  } else {
    tensor.bytes.assign(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  }
  return tensor;
}

// The reverse. InvalidArgument unless T is the tensor's own type: nothing is converted.
template <typename T>
absl::StatusOr<std::vector<T>> Elements(const HostTensor& tensor) {
  absl::Status status = internal::CheckDType(tensor, internal::DTypeOf<T>());
  if (!status.ok()) return status;
  if constexpr (std::is_same_v<T, bool>) {
    return std::vector<bool>(tensor.bytes.begin(), tensor.bytes.end());
  } else {
    std::vector<T> values(tensor.bytes.size() / sizeof(T));
    tensor.bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }
}

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_H_
