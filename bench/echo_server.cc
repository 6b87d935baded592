// The least that a gRPC inference server can do: it answers each request with its own first input.
// overhead.py measures Lengthwise against it. It prints its port, and runs until it is killed.
#include <iostream>
#include <memory>

#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

#include "proto/inference.grpc.pb.h"

namespace {

using Context = grpc::CallbackServerContext;

grpc::ServerUnaryReactor* Finish(Context* context, const grpc::Status& status = grpc::Status::OK) {
  grpc::ServerUnaryReactor* const reactor = context->DefaultReactor();
  reactor->Finish(status);
  return reactor;
}

class Echo final : public inference::GRPCInferenceService::CallbackService {
  grpc::ServerUnaryReactor* ServerLive(Context* context,
                                       const inference::ServerLiveRequest* /*request*/,
                                       inference::ServerLiveResponse* response) override {
    response->set_live(true);
    return Finish(context);
  }

  grpc::ServerUnaryReactor* ModelMetadata(Context* context,
                                          const inference::ModelMetadataRequest* request,
                                          inference::ModelMetadataResponse* response) override {
    response->set_name(request->name());
    inference::ModelMetadataResponse::TensorMetadata& input = *response->add_inputs();
    input.set_name("input_ids");
    input.set_datatype("INT64");
    input.add_shape(-1);
    input.add_shape(-1);
    return Finish(context);
  }

  grpc::ServerUnaryReactor* ModelInfer(Context* context,
                                       const inference::ModelInferRequest* request,
                                       inference::ModelInferResponse* response) override {
    if (request->inputs().empty() || request->raw_input_contents().empty()) {
      return Finish(context, {grpc::StatusCode::INVALID_ARGUMENT, "send one raw input"});
    }
    inference::ModelInferResponse::InferOutputTensor& output = *response->add_outputs();
    output.set_name("same");
    output.set_datatype(request->inputs(0).datatype());
    *output.mutable_shape() = request->inputs(0).shape();
    response->add_raw_output_contents(request->raw_input_contents(0));
    return Finish(context);
  }
};

}  // namespace

int main() {
  Echo echo;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
      .RegisterService(&echo);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return 1;
  std::cout << port << '\n' << std::flush;
  server->Wait();
  return 0;
}
