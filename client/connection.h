// One connection to a server, and what the client needs to know about gRPC's ways.
#ifndef LENGTHWISE_CLIENT_CONNECTION_H_
#define LENGTHWISE_CLIENT_CONNECTION_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"

#include "proto/inference.grpc.pb.h"

namespace lengthwise::client {

// InvalidArgument, with the fix, unless `address` is HOST:PORT.
absl::Status CheckAddress(std::string_view address);

// Thread-safe. Opens on first use, and shares its socket with no other Connection.
class Connection {
 public:
  using Stub = inference::GRPCInferenceService::Stub;

  // `address` must pass CheckAddress.
  explicit Connection(std::string address);

  Stub& stub() const { return *stub_; }

  // The result of a call on this connection. Tells an absent server from a busy one.
  absl::Status Explain(const grpc::Status& status) const;

 private:
  std::string address_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<Stub> stub_;
};

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_CONNECTION_H_
