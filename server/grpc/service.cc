#include "server/grpc/service.h"

#include <array>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "google/protobuf/arena.h"
#include "grpcpp/support/message_allocator.h"

#include "core/base/catching.h"
#include "core/base/status.h"
#include "proto/inference.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/grpc/describe.h"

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

template <typename Request>
bool IsAskedFor(const Listing& listing, const Request& request) {
  return listing.name == request.name() &&
         (request.version().empty() || listing.version == request.version());
}

// KServe's client puts the model's name where Triton's would put a repository's.
template <typename Request>
std::string ModelNamedIn(const Request& request) {
  return request.model_name().empty() ? request.repository_name() : request.model_name();
}

class InferenceService final : public inference::GRPCInferenceService::CallbackService {
 public:
  InferenceService(const ServiceParts& parts, BearerToken token)
      : repository_(parts.repository),
        in_flight_(parts.in_flight),
        health_(parts.health),
        manager_(parts.manager),
        manager_thread_(parts.manager_thread),
        token_(std::move(token)) {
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
      const absl::StatusOr<ListingPtr> listing =
          repository_.Find(request->name(), request->version());
      response->set_ready(listing.ok() && (*listing)->ready());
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
      if (manager_ != nullptr) response->add_extensions("model_repository");
      return absl::OkStatus();
    });
  }

  Reactor* ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                         inference::ModelMetadataResponse* response) override {
    return Guarded(context, [&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const ListingPtr listing,
                            repository_.Find(request->name(), request->version()));
      ABSL_ASSIGN_OR_RETURN(const Model* model, listing->model());
      response->set_name(request->name());
      for (const ListingPtr& each : repository_.All()) {
        if (IsAskedFor(*each, *request) && each->ready()) response->add_versions(each->version);
      }
      DescribeMetadata(*model, *response);
      return absl::OkStatus();
    });
  }

  Reactor* ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                       inference::ModelConfigResponse* response) override {
    return Guarded(context, [&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const ListingPtr listing,
                            repository_.Find(request->name(), request->version()));
      ABSL_ASSIGN_OR_RETURN(const Model* model, listing->model());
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
      for (const ListingPtr& listing : repository_.All()) {
        if (listing->served != nullptr && (name.empty() || IsAskedFor(*listing, *request))) {
          DescribeStatistics(*listing, *response->add_model_stats());
        }
      }
      return absl::OkStatus();
    });
  }

  Reactor* RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                           inference::RepositoryIndexResponse* response) override {
    return Guarded(context, [&] {
      for (const ListingPtr& listing : repository_.All()) {
        if (listing->ready() || !request->ready()) DescribeState(*listing, *response->add_models());
      }
      return absl::OkStatus();
    });
  }

  Reactor* RepositoryModelLoad(Context* context,
                               const inference::RepositoryModelLoadRequest* request,
                               inference::RepositoryModelLoadResponse* response) override {
    absl::Status allowed = MayManage(*context);
    if (!request->parameters().empty()) {
      allowed.Update(absl::UnimplementedError(absl::StrCat(
          "the parameter ", Quote(request->parameters().begin()->first),
          " is not offered: a model loads only from the served folder, as it stands")));
    }
    if (!allowed.ok()) return Reply(context, allowed);
    response->set_model_name(ModelNamedIn(*request));
    response->set_is_loaded(true);
    return Manage(context,
                  [this, name = response->model_name()] { return manager_->Reload(name); });
  }

  Reactor* RepositoryModelUnload(Context* context,
                                 const inference::RepositoryModelUnloadRequest* request,
                                 inference::RepositoryModelUnloadResponse* response) override {
    if (const absl::Status allowed = MayManage(*context); !allowed.ok())
      return Reply(context, allowed);
    response->set_model_name(ModelNamedIn(*request));
    response->set_is_unloaded(true);
    return Manage(context,
                  [this, name = response->model_name()] { return manager_->Unload(name); });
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

  absl::Status MayManage(const Context& context) const {
    ABSL_RETURN_IF_ERROR(token_.Check(context));
    if (manager_ != nullptr) return absl::OkStatus();
    return absl::UnimplementedError(
        "loading and unloading are off; start the server with --repository-calls on, or send it "
        "SIGHUP");
  }

  // Answers once `work` is done. It goes ahead even if the caller gives up.
  Reactor* Manage(Context* context, TaskThread::Work work) {
    Reactor* const reactor = context->DefaultReactor();
    manager_thread_.Post(std::move(work), [reactor](const absl::Status& status) {
      reactor->Finish(ToGrpc(status));
    });
    return reactor;
  }

  Repository& repository_;
  InFlight& in_flight_;
  const Health& health_;
  ModelManager* const manager_;
  TaskThread& manager_thread_;
  const BearerToken token_;
  ArenaAllocator allocator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeInferenceService(const ServiceParts& parts, BearerToken token) {
  return std::make_unique<InferenceService>(parts, std::move(token));
}

}  // namespace lengthwise
