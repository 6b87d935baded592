#include "server/service.h"

#include <array>
#include <utility>

#include "absl/status/status_macros.h"
#include "google/protobuf/arena.h"
#include "grpcpp/support/message_allocator.h"

#include "core/engine/catching.h"
#include "proto/inference.grpc.pb.h"
#include "server/calls.h"
#include "server/describe.h"

namespace lengthwise {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;
using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

// Gives each call one allocation for the many small parts of its two messages.
class ArenaAllocator final : public grpc::MessageAllocator<ModelInferRequest, ModelInferResponse> {
 public:
  grpc::MessageHolder<ModelInferRequest, ModelInferResponse>* AllocateMessages() override {
    return new Holder();
  }

 private:
  class Holder final : public grpc::MessageHolder<ModelInferRequest, ModelInferResponse> {
   public:
    Holder() : arena_(block_.data(), block_.size()) {
      set_request(google::protobuf::Arena::Create<ModelInferRequest>(&arena_));
      set_response(google::protobuf::Arena::Create<ModelInferResponse>(&arena_));
    }

    void Release() override { delete this; }

   private:
    alignas(std::max_align_t) std::array<char, 2048> block_;
    google::protobuf::Arena arena_;
  };
};

Reactor* Reply(Context* context, const absl::Status& status) {
  Reactor* const reactor = context->DefaultReactor();
  reactor->Finish(ToGrpc(status));
  return reactor;
}

class InferenceService final : public inference::GRPCInferenceService::CallbackService {
 public:
  InferenceService(Repository& repository, InFlight& in_flight, const Health& health,
                   BearerToken token)
      : repository_(repository), in_flight_(in_flight), health_(health), token_(std::move(token)) {
    SetMessageAllocatorFor_ModelInfer(&allocator_);
  }

  Reactor* ServerLive(Context* context, const inference::ServerLiveRequest* /*request*/,
                      inference::ServerLiveResponse* response) override {
    response->set_live(health_.live());
    return Reply(context, absl::OkStatus());
  }

  Reactor* ServerReady(Context* context, const inference::ServerReadyRequest* /*request*/,
                       inference::ServerReadyResponse* response) override {
    response->set_ready(health_.ready());
    return Reply(context, absl::OkStatus());
  }

  // An unknown model is not ready, as in Triton, whose clients poll this while they wait for one.
  Reactor* ModelReady(Context* context, const inference::ModelReadyRequest* request,
                      inference::ModelReadyResponse* response) override {
    return Guarded(context, [&] {
      const absl::StatusOr<ServedModel*> served =
          repository_.Find(request->name(), request->version());
      response->set_ready(served.ok() && (*served)->ready());
      return absl::OkStatus();
    });
  }

  Reactor* ServerMetadata(Context* context, const inference::ServerMetadataRequest* /*request*/,
                          inference::ServerMetadataResponse* response) override {
    return Guarded(context, [&] {
      response->set_name("lengthwise");
      response->set_version(LENGTHWISE_VERSION);
      for (const char* name :
           {"model_configuration", "parameters", "schedule_policy", "statistics"}) {
        response->add_extensions(name);
      }
      return absl::OkStatus();
    });
  }

  Reactor* ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                         inference::ModelMetadataResponse* response) override {
    return Guarded(context, [&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const Model* model, FindLoaded(request->name(), request->version()));
      response->set_name(request->name());
      for (const ServedModel& served : repository_.models()) {
        const bool asked = request->version().empty() || request->version() == served.version();
        if (served.name() == request->name() && asked && served.ready())
          response->add_versions(served.version());
      }
      DescribeMetadata(*model, *response);
      return absl::OkStatus();
    });
  }

  Reactor* ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                       inference::ModelConfigResponse* response) override {
    return Guarded(context, [&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const Model* model, FindLoaded(request->name(), request->version()));
      response->mutable_config()->set_name(request->name());
      DescribeConfig(*model, *response->mutable_config());
      return absl::OkStatus();
    });
  }

  Reactor* ModelStatistics(Context* context, const inference::ModelStatisticsRequest* request,
                           inference::ModelStatisticsResponse* response) override {
    return Guarded(context, [&]() -> absl::Status {
      const std::string& name = request->name();
      if (!name.empty()) ABSL_RETURN_IF_ERROR(repository_.Find(name, request->version()).status());
      for (const ServedModel& served : repository_.models()) {
        const bool asked = request->version().empty() || request->version() == served.version();
        if (name.empty() || (served.name() == name && asked))
          DescribeStatistics(served, *response->add_model_stats());
      }
      return absl::OkStatus();
    });
  }

  Reactor* RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                           inference::RepositoryIndexResponse* response) override {
    return Guarded(context, [&] {
      for (const ServedModel& served : repository_.models()) {
        const bool ready = served.ready();
        if (request->ready() && !ready) continue;
        inference::RepositoryIndexResponse::ModelIndex& entry = *response->add_models();
        entry.set_name(served.name());
        entry.set_version(served.version());
        entry.set_state(ready ? "READY" : (served.loaded().ok() ? "UNAVAILABLE" : "LOADING"));
        if (entry.state() == "UNAVAILABLE") entry.set_reason("the server is stopping");
      }
      return absl::OkStatus();
    });
  }

  Reactor* ModelInfer(Context* context, const ModelInferRequest* request,
                      ModelInferResponse* response) override {
    if (const absl::Status allowed = Admit(*context); !allowed.ok()) return Reply(context, allowed);
    return StartUnaryCall(repository_, in_flight_, *context, *request, *response);
  }

  StreamReactor* ModelStreamInfer(Context* context) override {
    return StartStreamCall(repository_, in_flight_, *context, Admit(*context));
  }

 private:
  // Checks the token, and answers with what `handle` returns or throws.
  template <typename Handler>
  Reactor* Guarded(Context* context, const Handler& handle) {
    const absl::Status allowed = token_.Check(*context);
    return Reply(context, allowed.ok() ? Catching(handle) : allowed);
  }

  absl::Status Admit(const Context& context) {
    absl::Status allowed = token_.Check(context);
    if (!allowed.ok()) repository_.unmatched().RequestFinished(allowed.code(), Duration::zero());
    return allowed;
  }

  absl::StatusOr<const Model*> FindLoaded(std::string_view name, std::string_view version) {
    ABSL_ASSIGN_OR_RETURN(const ServedModel* served, repository_.Find(name, version));
    return served->loaded();
  }

  Repository& repository_;
  InFlight& in_flight_;
  const Health& health_;
  const BearerToken token_;
  ArenaAllocator allocator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeInferenceService(Repository& repository, InFlight& in_flight,
                                                    const Health& health, BearerToken token) {
  return std::make_unique<InferenceService>(repository, in_flight, health, std::move(token));
}

}  // namespace lengthwise
