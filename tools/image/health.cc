// lengthwise-health, the images' health check. Exits with 0 if the server beside it is ready.
//
// It asks the server's health port, which takes neither TLS nor a token, so it needs no settings of
// its own. If that port is off, it asks the main one.
#include <chrono>
#include <cstdlib>
#include <future>
#include <iostream>
#include <string>
#include <string_view>

#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/byte_buffer.h"

namespace {

constexpr std::chrono::seconds kTimeout{5};
// A grpc.health.v1.HealthCheckResponse whose status is SERVING.
constexpr std::string_view kServing = "\x08\x01";

// Empty if it is off.
std::string Setting(const std::string& name) {
  for (const char* prefix : {"LENGTHWISE_", "LENGTHWISE_DEFAULT_"}) {
    const char* value = std::getenv((prefix + name).c_str());
    if (value != nullptr && *value != '\0') return std::string_view(value) == "off" ? "" : value;
  }
  return "";
}

std::string Address() {
  for (const char* name : {"HEALTH", "GRPC"}) {
    if (std::string address = Setting(name); !address.empty()) return address;
  }
  return "127.0.0.1:8001";
}

grpc::Status CheckReady(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc::GenericStub stub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kTimeout);

  const grpc::Slice empty;  // Names no service, which asks about readiness.
  const grpc::ByteBuffer request(&empty, 1);
  grpc::ByteBuffer reply;
  std::promise<grpc::Status> done;
  stub.UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &request, &reply,
                 [&done](const grpc::Status& status) { done.set_value(status); });
  if (grpc::Status status = done.get_future().get(); !status.ok()) return status;

  grpc::Slice bytes;
  if (reply.DumpToSingleSlice(&bytes).ok() && std::string(bytes.begin(), bytes.end()) == kServing) {
    return grpc::Status::OK;
  }
  return {grpc::StatusCode::UNAVAILABLE, "the server is not ready"};
}

}  // namespace

int main() {
  const std::string address = Address();
  const grpc::Status status = CheckReady(address);
  std::cout << address << ": " << (status.ok() ? "ready" : status.error_message()) << '\n';
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
