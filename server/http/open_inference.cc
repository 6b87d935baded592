// The Open Inference Protocol's REST routes, other than inference.
#include <string>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/json/json_writer.h"
#include "server/grpc/json_queries.h"
#include "server/http/routes.h"

namespace lengthwise::http {
namespace {

absl::StatusOr<Outcome> WithBody(absl::StatusOr<std::string> json) {
  ABSL_RETURN_IF_ERROR(json.status());
  return Response{.body = *std::move(json)};
}

// The protocol says false with a 4xx, and KServe's clients read the body.
Response Verdict(std::string_view key, bool holds, std::string_view model = "") {
  Response response{.status = holds ? 200 : 400};
  JsonWriter json(response.body);
  json.Object([&] {
    if (!model.empty()) json.Member("name", model);
    json.Member(key, holds);
  });
  return response;
}

}  // namespace

absl::StatusOr<Outcome> Live(Call& call) { return Verdict("live", call.site.parts.health.live()); }

absl::StatusOr<Outcome> Ready(Call& call) {
  return Verdict("ready", call.site.parts.health.ready());
}

absl::StatusOr<Outcome> ModelReady(Call& call) {
  const auto listing = call.site.parts.repository.Find(call.model, call.version);
  return Verdict("ready", listing.ok() && (*listing)->ready(), call.model);
}

absl::StatusOr<Outcome> ServerMetadata(Call& call) {
  return WithBody(ServerAsJson(call.site.parts));
}

absl::StatusOr<Outcome> ModelMetadata(Call& call) {
  return WithBody(MetadataAsJson(call.site.parts.repository, call.model, call.version));
}

absl::StatusOr<Outcome> ModelConfig(Call& call) {
  return WithBody(ConfigAsJson(call.site.parts.repository, call.model, call.version));
}

absl::StatusOr<Outcome> ModelStatistics(Call& call) {
  return WithBody(StatisticsAsJson(call.site.parts.repository, call.model, call.version));
}

absl::StatusOr<Outcome> RepositoryIndex(Call& call) {
  ABSL_ASSIGN_OR_RETURN(const Json body, call.ReadJson());
  const bool only_ready = body["ready"].Flag().value_or(false);
  ABSL_RETURN_IF_ERROR(call.json_status());
  return WithBody(RepositoryAsJson(call.site.parts.repository, only_ready));
}

absl::StatusOr<Outcome> LoadModel(Call& call) {
  ABSL_RETURN_IF_ERROR(call.site.parts.MayManage());
  ABSL_ASSIGN_OR_RETURN(const Json body, call.ReadJson());
  if (body["parameters"]["config"].present()) {
    return absl::UnimplementedError(
        "the parameter config is not offered: a model loads only from the served folder, as it "
        "stands");
  }
  return TaskThread::Work(
      [manager = call.site.parts.manager, name = call.model] { return manager->Reload(name); });
}

absl::StatusOr<Outcome> UnloadModel(Call& call) {
  ABSL_RETURN_IF_ERROR(call.site.parts.MayManage());
  return TaskThread::Work(
      [manager = call.site.parts.manager, name = call.model] { return manager->Unload(name); });
}

}  // namespace lengthwise::http
