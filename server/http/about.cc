// The routes that tell of the server: TEI's, and the OpenAPI document.
#include "prometheus/text_serializer.h"

#include "server/http/openapi_document.h"
#include "server/http/routes.h"
#include "server/http/text_codec.h"

namespace lengthwise::http {
namespace {

void WriteModelType(const Model& model, JsonWriter& json) {
  const SourceSpec& source = model.description().source;
  const std::string task = source.task.value_or("unknown");
  if (task.ends_with("embedding")) {
    const auto pooling = source.pooling == "lasttoken" ? "last_token" : source.pooling;
    json.Key("embedding").Object([&] {
      json.Member("pooling", task == "sparse-embedding" ? "splade" : pooling);
    });
    return;
  }
  const std::vector<std::string>& labels = model.pipeline().labels();
  json.Key(task == "classification" ? "classifier" : task == "reranking" ? "reranker" : task);
  json.Object([&] {
    json.Key("id2label").Object([&] {
      for (size_t id = 0; id < labels.size(); ++id) json.Member(std::to_string(id), labels[id]);
    });
    json.Key("label2id").Object([&] {
      for (size_t id = 0; id < labels.size(); ++id) json.Member(labels[id], id);
    });
  });
}

}  // namespace

absl::StatusOr<Outcome> Health(Call& call) {
  if (call.site.parts.health.ready()) return Response();
  return absl::UnavailableError("the server is starting or stopping");
}

absl::StatusOr<Outcome> Info(Call& call) {
  ABSL_ASSIGN_OR_RETURN(const ModelName chosen, ChooseModel(call, {}));
  ABSL_ASSIGN_OR_RETURN(const ListingPtr listing,
                        call.site.parts.repository.Find(chosen.name, chosen.version));
  ABSL_ASSIGN_OR_RETURN(const Model* model, listing->model());
  ABSL_RETURN_IF_ERROR(model->preprocessor().status());
  const SourceSpec& source = model->description().source;
  Response response;
  JsonWriter json(response.body);
  json.Object([&] {
    json.Member("model_id", source.name.value_or(listing->name))
        .Member("model_sha", source.revision);
    json.Member("model_dtype", DTypeName(model->signature().outputs.front().spec.dtype));
    json.Member("served_model_name", listing->name);
    json.Key("model_type").Object([&] { WriteModelType(*model, json); });
    json.Member("max_concurrent_requests", model->batching().max_queue);
    json.Member("max_input_length", (*model->preprocessor())->max_tokens());
    json.Member("max_batch_tokens", model->BatchElements());
    json.Member("max_batch_requests", model->batching().max_rows);
    json.Member("max_client_batch_size", kMostItems).Member("auto_truncate", true);
    json.Member("tokenization_workers", call.site.parts.dispatcher.threads().slow);
    json.Member("version", LENGTHWISE_VERSION)
        .Member("sha", nullptr)
        .Member("docker_label", nullptr);
  });
  return response;
}

absl::StatusOr<Outcome> Metrics(Call& call) {
  if (call.site.metrics == nullptr) return Refusal(Fault::kNoRoute, "the setting metrics is off");
  return Response{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                  .body = prometheus::TextSerializer().Serialize(call.site.metrics->Collect())};
}

absl::StatusOr<Outcome> OpenApi(Call& /*call*/) {
  return Response{.body = std::string(kOpenApiDocument)};
}

}  // namespace lengthwise::http
