#include "tests/client/echo_server.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>
#include <utility>

#include "absl/log/absl_check.h"

#include "core/annotation/dtype.h"
#include "proto/inference.grpc.pb.h"

namespace lengthwise::client {
namespace {

using grpc::ServerContext;

void Describe(const TensorInfo& tensor, inference::ModelMetadataResponse::TensorMetadata& message) {
  message.set_name(tensor.name);
  message.set_datatype(DTypeWireName(tensor.dtype));
  message.mutable_shape()->Assign(tensor.dims.begin(), tensor.dims.end());
}

void Echo(const inference::ModelInferRequest& request, inference::ModelInferResponse& reply) {
  reply.set_model_name(request.model_name());
  reply.set_model_version(request.model_version());
  reply.set_id(request.id());
  *reply.mutable_parameters() = request.parameters();
  for (int i = 0; i < request.inputs_size(); ++i) {
    const auto& input = request.inputs(i);
    const auto names_it = [&](const auto& output) { return output.name() == input.name(); };
    if (!request.outputs().empty() && std::ranges::none_of(request.outputs(), names_it)) continue;
    auto& output = *reply.add_outputs();
    output.set_name(input.name());
    output.set_datatype(input.datatype());
    *output.mutable_shape() = input.shape();
    reply.add_raw_output_contents(request.raw_input_contents(i));
  }
}

void Spoil(Fault fault, inference::ModelInferResponse& reply) {
  if (fault == Fault::kShortBytes) reply.mutable_raw_output_contents(0)->pop_back();
  if (fault == Fault::kNoRaw) reply.clear_raw_output_contents();
  if (fault == Fault::kNegativeSize) reply.mutable_outputs(0)->set_shape(0, -1);
  if (fault == Fault::kOddType) reply.mutable_outputs(0)->set_datatype("BYTES");
  if (fault == Fault::kOutputTwice) reply.MergeFrom(inference::ModelInferResponse(reply));
}

}  // namespace

class EchoServer::Service final : public inference::GRPCInferenceService::Service {
 public:
  grpc::Status ServerLive(ServerContext*, const inference::ServerLiveRequest*,
                          inference::ServerLiveResponse* reply) override {
    reply->set_live(true);
    return {};
  }

  grpc::Status ServerReady(ServerContext*, const inference::ServerReadyRequest*,
                           inference::ServerReadyResponse* reply) override {
    reply->set_ready(options.ready);
    return {};
  }

  grpc::Status ModelReady(ServerContext*, const inference::ModelReadyRequest* request,
                          inference::ModelReadyResponse* reply) override {
    reply->set_ready(Find(request->name()) != nullptr && request->version() <= "1");
    return {};
  }

  grpc::Status ServerMetadata(ServerContext*, const inference::ServerMetadataRequest*,
                              inference::ServerMetadataResponse* reply) override {
    reply->set_name("echo");
    reply->set_version("7");
    reply->add_extensions("model_repository");
    return {};
  }

  grpc::Status ModelMetadata(ServerContext*, const inference::ModelMetadataRequest* request,
                             inference::ModelMetadataResponse* reply) override {
    const ModelInfo* model = Find(request->name());
    if (model == nullptr) return {grpc::StatusCode::NOT_FOUND, "no such model"};
    reply->set_name(model->name);
    reply->add_versions("1");
    for (const TensorInfo& input : model->inputs) Describe(input, *reply->add_inputs());
    for (const TensorInfo& output : model->outputs) Describe(output, *reply->add_outputs());
    reply->mutable_properties()->insert(model->properties.begin(), model->properties.end());
    return {};
  }

  grpc::Status RepositoryIndex(ServerContext*, const inference::RepositoryIndexRequest*,
                               inference::RepositoryIndexResponse* reply) override {
    const auto add = [reply](const std::string& name, const char* state, const char* reason) {
      auto& entry = *reply->add_models();
      entry.set_name(name);
      entry.set_version("1");
      entry.set_state(state);
      entry.set_reason(reason);
    };
    for (const ModelInfo& model : options.models) add(model.name, "READY", "");
    for (const std::string& name : options.loading) add(name, "LOADING", "warming up");
    return {};
  }

  grpc::Status ModelInfer(ServerContext* context, const inference::ModelInferRequest* request,
                          inference::ModelInferResponse* reply) override {
    const int number = WaitWhileHeld(context->peer());
    if (!options.failure.ok() && number <= options.failing_calls) {
      return {static_cast<grpc::StatusCode>(options.failure.code()),
              std::string(options.failure.message())};
    }
    Echo(*request, *reply);
    for (const char* name : {"authorization", "traceparent"}) {
      const auto header = context->client_metadata().find(name);
      if (header == context->client_metadata().end()) continue;
      (*reply->mutable_parameters())[name].set_string_param(
          std::string(header->second.begin(), header->second.end()));
    }
    if (options.truncated) (*reply->mutable_parameters())["truncated"].set_bool_param(true);
    Spoil(options.fault, *reply);
    return {};
  }

  EchoOptions options;
  std::unique_ptr<grpc::Server> server;

  std::mutex mutex;  // Guards `options.hold` and the members below.
  std::condition_variable changed;
  std::set<std::string> peers;
  int calls = 0;
  int in_flight = 0;
  int most_in_flight = 0;

 private:
  const ModelInfo* Find(const std::string& name) const {
    const auto found = std::ranges::find(options.models, name, &ModelInfo::name);
    return found == options.models.end() ? nullptr : &*found;
  }

  // Returns the call's number, from 1.
  int WaitWhileHeld(std::string peer) {
    std::unique_lock lock(mutex);
    peers.insert(std::move(peer));
    const int number = ++calls;
    most_in_flight = std::max(most_in_flight, ++in_flight);
    changed.notify_all();
    changed.wait(lock, [this] { return !options.hold; });
    --in_flight;
    return number;
  }
};

ModelInfo TextModel() {
  return {.name = "text",
          .inputs = {{.name = "input_ids", .dtype = DType::kInt64, .dims = {-1, -1}},
                     {.name = "mask", .dtype = DType::kBool, .dims = {-1, -1}}},
          .outputs = {{.name = "input_ids", .dtype = DType::kInt64, .dims = {-1, -1}}},
          .properties = {{"input.input_ids.shape", "(b, l_tok)"},
                         {"input.input_ids.range", "5..9"},
                         {"input.mask.shape", "(b, l_tok)"},
                         {"input.mask.optional", "true"},
                         {"length.l_tok", "1..512"},
                         {"device", "cpu"}}};
}

EchoServer::EchoServer(EchoOptions options) : service_(std::make_unique<Service>()) {
  service_->options = std::move(options);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(service_.get());
  service_->server = builder.BuildAndStart();
  ABSL_CHECK(service_->server != nullptr);
  options_.address = "127.0.0.1:" + std::to_string(port);
}

EchoServer::~EchoServer() {
  Release();
  service_->server->Shutdown();
  service_->server.reset();
}

std::unique_ptr<Client> EchoServer::Connect() const { return Client::Create(options_).value(); }

void EchoServer::WaitForCalls(int count) {
  std::unique_lock lock(service_->mutex);
  service_->changed.wait(lock, [&] { return service_->calls >= count; });
}

void EchoServer::Release() {
  const std::scoped_lock lock(service_->mutex);
  service_->options.hold = false;
  service_->changed.notify_all();
}

int EchoServer::calls() const {
  const std::scoped_lock lock(service_->mutex);
  return service_->calls;
}

int EchoServer::most_in_flight() const {
  const std::scoped_lock lock(service_->mutex);
  return service_->most_in_flight;
}

int EchoServer::connections() const {
  const std::scoped_lock lock(service_->mutex);
  return static_cast<int>(service_->peers.size());
}

}  // namespace lengthwise::client
