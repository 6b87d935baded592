#include "server/grpc/service.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"

#include "core/base/catching.h"
#include "core/base/status.h"
#include "proto/inference.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/grpc/credentials.h"
#include "server/grpc/describe.h"
#include "server/grpc/parsing.h"

namespace lengthwise {
namespace {

using Reactor = grpc::ServerGenericBidiReactor;
using Parts = const ServiceParts&;

constexpr ParseLimits kLimits{.message_bytes = int64_t{64} << 10, .growth_bytes = int64_t{1} << 20};

// KServe's client puts the model's name where Triton's would put a repository's.
template <typename Request>
std::string ModelNamedIn(const Request& request) {
  return request.model_name().empty() ? request.repository_name() : request.model_name();
}

absl::Status Answer(Parts parts, const inference::ServerReadyRequest& /*request*/,
                    inference::ServerReadyResponse& response) {
  response.set_ready(parts.health.ready());
  return absl::OkStatus();
}

// An unknown model is not ready, as in Triton, whose clients poll this while they wait for one.
absl::Status Answer(Parts parts, const inference::ModelReadyRequest& request,
                    inference::ModelReadyResponse& response) {
  const absl::StatusOr<ListingPtr> listing =
      parts.repository.Find(request.name(), request.version());
  response.set_ready(listing.ok() && (*listing)->ready());
  return absl::OkStatus();
}

absl::Status Answer(Parts parts, const inference::ServerMetadataRequest& /*request*/,
                    inference::ServerMetadataResponse& response) {
  DescribeServer(parts, response);
  return absl::OkStatus();
}

absl::Status Answer(Parts parts, const inference::ModelMetadataRequest& request,
                    inference::ModelMetadataResponse& response) {
  ABSL_RETURN_IF_ERROR(
      DescribeMetadata(parts.repository, request.name(), request.version(), response));
  (*response.mutable_properties())["max_message_bytes"] =
      absl::StrCat(parts.dispatcher.budget().max_message_bytes);
  return absl::OkStatus();
}

absl::Status Answer(Parts parts, const inference::ModelConfigRequest& request,
                    inference::ModelConfigResponse& response) {
  return DescribeConfig(parts.repository, request.name(), request.version(),
                        *response.mutable_config());
}

absl::Status Answer(Parts parts, const inference::ModelStatisticsRequest& request,
                    inference::ModelStatisticsResponse& response) {
  return DescribeStatistics(parts.repository, request.name(), request.version(), response);
}

absl::Status Answer(Parts parts, const inference::RepositoryIndexRequest& request,
                    inference::RepositoryIndexResponse& response) {
  DescribeRepository(parts.repository, request.ready(), response);
  return absl::OkStatus();
}

// These two give work that has to be done first. It goes ahead even if the caller gives up.
absl::StatusOr<TaskThread::Work> Answer(Parts parts,
                                        const inference::RepositoryModelLoadRequest& request,
                                        inference::RepositoryModelLoadResponse& response) {
  ABSL_RETURN_IF_ERROR(parts.MayManage());
  if (!request.parameters().empty()) {
    return absl::UnimplementedError(
        absl::StrCat("the parameter ", Quote(request.parameters().begin()->first),
                     " is not offered: a model loads only from the served folder, as it stands"));
  }
  response.set_model_name(ModelNamedIn(request));
  response.set_is_loaded(true);
  return [manager = parts.manager, name = response.model_name()] { return manager->Reload(name); };
}

absl::StatusOr<TaskThread::Work> Answer(Parts parts,
                                        const inference::RepositoryModelUnloadRequest& request,
                                        inference::RepositoryModelUnloadResponse& response) {
  ABSL_RETURN_IF_ERROR(parts.MayManage());
  response.set_model_name(ModelNamedIn(request));
  response.set_is_unloaded(true);
  return [manager = parts.manager, name = response.model_name()] { return manager->Unload(name); };
}

template <typename Request, typename Response>
class Query final : public Reactor {
 public:
  static Reactor* Start(Parts parts, const absl::Status& allowed) {
    auto* const query = new Query(parts);
    allowed.ok() ? query->StartRead(&query->buffer_) : query->End(allowed);
    return query;
  }

 private:
  explicit Query(Parts parts) : parts_(parts) {}

  void OnReadDone(bool ok) override {
    if (!ok) return End(Invalid("the call had no request"));
    Request request;
    const absl::Status parsed = Catching([&] { return Parse(buffer_, kLimits, request).status(); });
    if (!parsed.ok()) return End(parsed);
    Conclude(Catching([&] { return Answer(parts_, request, response_); }));
  }

  void Conclude(const absl::Status& status) { End(status); }

  void Conclude(absl::StatusOr<TaskThread::Work> work) {
    if (!work.ok()) return End(work.status());
    parts_.manager_thread.Post(*std::move(work),
                               [this](const absl::Status& status) { End(status); });
  }

  void End(const absl::Status& status) {
    parts_.dispatcher.limits().Note(status);
    bool owns = false;
    const grpc::Status ready =
        status.ok() ? grpc::SerializationTraits<Response>::Serialize(response_, &reply_, &owns)
                    : ToGrpc(status);
    ready.ok() ? StartWriteAndFinish(&reply_, grpc::WriteOptions(), ready) : Finish(ready);
  }

  void OnDone() override { delete this; }

  Parts parts_;
  grpc::ByteBuffer buffer_;
  Response response_;
  grpc::ByteBuffer reply_;
};

struct Method {
  std::string_view name;
  Reactor* (*start)(Parts, const absl::Status& allowed);
  bool needs_token = true;
};

#define LENGTHWISE_QUERY(name) \
  #name, Query<inference::name##Request, inference::name##Response>::Start
constexpr auto kMethods = std::to_array<Method>({
    {LENGTHWISE_QUERY(ServerReady), false},
    {LENGTHWISE_QUERY(ModelReady)},
    {LENGTHWISE_QUERY(ServerMetadata)},
    {LENGTHWISE_QUERY(ModelMetadata)},
    {LENGTHWISE_QUERY(ModelConfig)},
    {LENGTHWISE_QUERY(ModelStatistics)},
    {LENGTHWISE_QUERY(RepositoryIndex)},
    {LENGTHWISE_QUERY(RepositoryModelLoad)},
    {LENGTHWISE_QUERY(RepositoryModelUnload)},
});
#undef LENGTHWISE_QUERY

using Generated = inference::GRPCInferenceService;

// Reflection lists a service only if it keeps a method for itself. This one's request is empty, and
// so needs no parsing.
class ListedService final : public Generated::WithRawCallbackMethod_ServerLive<Generated::Service> {
 public:
  explicit ListedService(const Health& health) : health_(health) {
    const auto* const service = inference::ModelInferRequest::descriptor()->file()->service(0);
    for (int method = 0; method < service->method_count(); ++method) {
      if (service->method(method)->name() != "ServerLive") MarkMethodGeneric(method);
    }
  }

  grpc::ServerUnaryReactor* ServerLive(grpc::CallbackServerContext* context,
                                       const grpc::ByteBuffer* /*request*/,
                                       grpc::ByteBuffer* reply) override {
    inference::ServerLiveResponse response;
    response.set_live(health_.live());
    bool owns = false;
    grpc::ServerUnaryReactor* const reactor = context->DefaultReactor();
    reactor->Finish(grpc::SerializationTraits<inference::ServerLiveResponse>::Serialize(
        response, reply, &owns));
    return reactor;
  }

 private:
  const Health& health_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeInferenceService(const Health& health) {
  return std::make_unique<ListedService>(health);
}

Reactor* StartQuery(const ServiceParts& parts, const grpc::GenericCallbackServerContext& context) {
  const auto* const method = std::ranges::find(
      kMethods, absl::StripPrefix(context.method(), "/inference.GRPCInferenceService/"),
      &Method::name);
  if (method == kMethods.end()) return nullptr;
  return method->start(parts,
                       method->needs_token ? Authorize(parts.token, context) : absl::OkStatus());
}

}  // namespace lengthwise
