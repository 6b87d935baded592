#include "server/grpc/service.h"

#include <string>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/catching.h"
#include "core/base/status.h"
#include "proto/inference.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/grpc/credentials.h"
#include "server/grpc/describe.h"

namespace lengthwise {
namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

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

using Generated = inference::GRPCInferenceService;

// The calls that carry inferences are left to calls.h.
using OtherCalls = Generated::WithGenericMethod_ModelInfer<
    Generated::WithGenericMethod_ModelStreamInfer<Generated::CallbackService>>;

class InferenceService final : public OtherCalls {
 public:
  explicit InferenceService(const ServiceParts& parts)
      : repository_(parts.repository),
        health_(parts.health),
        manager_(parts.manager),
        manager_thread_(parts.manager_thread),
        token_(parts.token) {}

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

 private:
  // Checks the token, and answers with what `handle` returns or throws.
  template <typename Handler>
  Reactor* Guarded(Context* context, const Handler& handle) {
    const absl::Status allowed = Authorize(token_, *context);
    return Reply(context, allowed.ok() ? Catching(handle) : allowed);
  }

  absl::Status MayManage(const Context& context) const {
    ABSL_RETURN_IF_ERROR(Authorize(token_, context));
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
  const Health& health_;
  ModelManager* const manager_;
  TaskThread& manager_thread_;
  const BearerToken& token_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeInferenceService(const ServiceParts& parts) {
  return std::make_unique<InferenceService>(parts);
}

}  // namespace lengthwise
