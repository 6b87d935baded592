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
  explicit InferenceService(const ServiceParts& parts) : parts_(parts) {}

  Reactor* ServerLive(Context* context, const inference::ServerLiveRequest* /*request*/,
                      inference::ServerLiveResponse* response) override {
    response->set_live(parts_.health.live());
    return Reply(context, absl::OkStatus());
  }

  Reactor* ServerReady(Context* context, const inference::ServerReadyRequest* /*request*/,
                       inference::ServerReadyResponse* response) override {
    response->set_ready(parts_.health.ready());
    return Reply(context, absl::OkStatus());
  }

  // An unknown model is not ready, as in Triton, whose clients poll this while they wait for one.
  Reactor* ModelReady(Context* context, const inference::ModelReadyRequest* request,
                      inference::ModelReadyResponse* response) override {
    return Guarded(context, [&] {
      const absl::StatusOr<ListingPtr> listing =
          parts_.repository.Find(request->name(), request->version());
      response->set_ready(listing.ok() && (*listing)->ready());
      return absl::OkStatus();
    });
  }

  Reactor* ServerMetadata(Context* context, const inference::ServerMetadataRequest* /*request*/,
                          inference::ServerMetadataResponse* response) override {
    return Guarded(context, [&] {
      DescribeServer(parts_, *response);
      return absl::OkStatus();
    });
  }

  Reactor* ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                         inference::ModelMetadataResponse* response) override {
    return Guarded(context, [&] {
      return DescribeMetadata(parts_.repository, request->name(), request->version(), *response);
    });
  }

  Reactor* ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                       inference::ModelConfigResponse* response) override {
    return Guarded(context, [&] {
      return DescribeConfig(parts_.repository, request->name(), request->version(),
                            *response->mutable_config());
    });
  }

  Reactor* ModelStatistics(Context* context, const inference::ModelStatisticsRequest* request,
                           inference::ModelStatisticsResponse* response) override {
    return Guarded(context, [&] {
      return DescribeStatistics(parts_.repository, request->name(), request->version(), *response);
    });
  }

  Reactor* RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                           inference::RepositoryIndexResponse* response) override {
    return Guarded(context, [&] {
      DescribeRepository(parts_.repository, request->ready(), *response);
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
                  [this, name = response->model_name()] { return parts_.manager->Reload(name); });
  }

  Reactor* RepositoryModelUnload(Context* context,
                                 const inference::RepositoryModelUnloadRequest* request,
                                 inference::RepositoryModelUnloadResponse* response) override {
    if (const absl::Status allowed = MayManage(*context); !allowed.ok())
      return Reply(context, allowed);
    response->set_model_name(ModelNamedIn(*request));
    response->set_is_unloaded(true);
    return Manage(context,
                  [this, name = response->model_name()] { return parts_.manager->Unload(name); });
  }

 private:
  // Checks the token, and answers with what `handle` returns or throws.
  template <typename Handler>
  Reactor* Guarded(Context* context, const Handler& handle) {
    const absl::Status allowed = Authorize(parts_.token, *context);
    return Reply(context, allowed.ok() ? Catching(handle) : allowed);
  }

  absl::Status MayManage(const Context& context) const {
    ABSL_RETURN_IF_ERROR(Authorize(parts_.token, context));
    return parts_.MayManage();
  }

  // Answers once `work` is done. It goes ahead even if the caller gives up.
  Reactor* Manage(Context* context, TaskThread::Work work) {
    Reactor* const reactor = context->DefaultReactor();
    parts_.manager_thread.Post(std::move(work), [reactor](const absl::Status& status) {
      reactor->Finish(ToGrpc(status));
    });
    return reactor;
  }

  const ServiceParts parts_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeInferenceService(const ServiceParts& parts) {
  return std::make_unique<InferenceService>(parts);
}

}  // namespace lengthwise
