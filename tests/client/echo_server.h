// A real gRPC server on a free loopback port, whose models return their inputs as outputs.
// A reply also repeats the request's parameters, and its authorization and traceparent headers.
#ifndef LENGTHWISE_TESTS_CLIENT_ECHO_SERVER_H_
#define LENGTHWISE_TESTS_CLIENT_ECHO_SERVER_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"

#include "lengthwise/client.h"

namespace lengthwise::client {

// Ways to spoil a reply.
enum class Fault : uint8_t { kNone, kShortBytes, kNoRaw, kNegativeSize, kOddType, kOutputTwice };

struct EchoOptions {
  std::vector<ModelInfo> models;
  std::vector<std::string> loading;  // Further models, which are listed but not ready.
  bool ready = true;
  bool hold = false;  // Answers no inference call until Release.
  bool truncated = false;
  absl::Status failure;  // The answer to every inference call, unless it is OK.
  int failing_calls = std::numeric_limits<int>::max();  // Later ones are spared `failure`.
  Fault fault = Fault::kNone;
};

// The metadata of a model named "text", with a required `input_ids` and an optional `mask`.
ModelInfo TextModel();

// Thread-safe.
class EchoServer {
 public:
  explicit EchoServer(EchoOptions options = {.models = {TextModel()}});
  ~EchoServer();

  const ClientOptions& options() const { return options_; }
  std::unique_ptr<Client> Connect() const;

  // Blocks until this many inference calls have arrived.
  void WaitForCalls(int count);
  void Release();

  int calls() const;
  int most_in_flight() const;
  int connections() const;  // That have carried an inference call.

 private:
  class Service;

  std::unique_ptr<Service> service_;
  ClientOptions options_;
};

}  // namespace lengthwise::client

#endif  // LENGTHWISE_TESTS_CLIENT_ECHO_SERVER_H_
