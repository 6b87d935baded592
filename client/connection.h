// One connection to a server, and what the client needs to know about gRPC's ways.
#ifndef LENGTHWISE_CLIENT_CONNECTION_H_
#define LENGTHWISE_CLIENT_CONNECTION_H_

#include <chrono>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

#include "client/credentials.h"
#include "client/diagnosis.h"
#include "proto/inference.grpc.pb.h"

namespace lengthwise::client {

// Thread-safe. Opens on first use, and shares its socket with no other Connection.
class Connection {
 public:
  using Stub = inference::GRPCInferenceService::Stub;

  // `address` comes from ParseAddresses.
  Connection(std::string address, const Credentials& credentials,
             std::optional<std::chrono::nanoseconds> keepalive);

  Stub& stub() const { return *stub_; }

  // Adds the token, if there is one, to a call that is about to start.
  void Authorize(grpc::ClientContext& context) const;

  // The result of a call on this connection. Tells an absent server from a busy one. Cancelled
  // becomes Unavailable, so whoever cancelled the call must remember that.
  absl::Status Explain(const grpc::Status& status) const;

  // For a `failure` from Explain that is final: what each of the name's addresses says, if it may
  // be more. Otherwise the result is not valid.
  std::shared_future<std::string> Diagnose(const absl::Status& failure) const;

  // `failure`, with those reasons in place of gRPC's one.
  absl::Status WithReasons(const absl::Status& failure, const std::string& reasons) const;

 private:
  absl::Status Unreachable(std::string_view reasons) const;

  std::string address_;
  std::string authorization_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<Stub> stub_;
  std::unique_ptr<Diagnosis> diagnosis_;
};

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_CONNECTION_H_
