// OpenAI's embeddings and models.
#include <array>

#include "absl/strings/escaping.h"

#include "core/base/status.h"
#include "server/http/routes.h"
#include "server/http/text_codec.h"

namespace lengthwise::http {
namespace {

constexpr auto kFormats = std::to_array<std::string_view>({"float", "base64"});

class EmbeddingsCodec final : public QuestionCodec {
 public:
  explicit EmbeddingsCodec(const Json& body)
      : QuestionCodec(body, {"input", "encoding_format"}, {Task::kEmbed}),
        as_base64_(body["encoding_format"].Choice(kFormats) == 1) {
    ReadTextsOrIds(body["input"]);
  }

 private:
  // OpenAI's clients send ids of OpenAI's vocabulary, which would give wrong vectors and no error.
  absl::StatusOr<double> AddItems(const TaskPipeline& pipeline, const Question& slice,
                                  Items& items) override {
    for (const Ids& ids : slice.ids) {
      if (pipeline.preprocessor()->AreEvidentlyOurs(ids)) continue;
      return Invalid(
          "input has token ids that this model's tokenizer did not make, or that cannot be told "
          "from another's; send text, or send its own ids to /embed. With LangChain's "
          "OpenAIEmbeddings, pass check_embedding_ctx_length=False");
    }
    return QuestionCodec::AddItems(pipeline, slice, items);
  }

  void Begin(const Listing& listing, JsonWriter& json) override {
    json.BeginObject()
        .Member("object", "list")
        .Member("model", listing.name)
        .Key("data")
        .BeginList();
  }

  void End(const Listing& /*listing*/, JsonWriter& json) override {
    WriteUsage(json.EndList());
    json.EndObject();
  }

  void Add(const TaskAnswer& answer, JsonWriter& json) override {
    const std::span<const float> values = std::get<Embedding>(answer).values;
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    json.Object([&] {
      json.Member("object", "embedding").Member("index", written_++).Key("embedding");
      as_base64_ ? json.Value(absl::Base64Escape(bytes)) : json.List(values);
    });
  }

  const bool as_base64_;
  size_t written_ = 0;
};

void WriteModel(const Listing& listing, JsonWriter& json) {
  json.Object([&] {
    json.Member("id", listing.name).Member("object", "model");
    json.Member("created", 0).Member("owned_by", "lengthwise");
  });
}

}  // namespace

absl::StatusOr<Outcome> CreateEmbeddings(Call& call) {
  return TextCodec::Start<EmbeddingsCodec>(call);
}

absl::StatusOr<Outcome> ListModels(Call& call) {
  Response response;
  JsonWriter json(response.body);
  json.Object([&] {
    json.Member("object", "list").Key("data").List([&] {
      for (const ListingPtr& listing : ReadyModels(call.site.parts.repository))
        WriteModel(*listing, json);
    });
  });
  return response;
}

absl::StatusOr<Outcome> RetrieveModel(Call& call) {
  const auto listing = call.site.parts.repository.Find(call.model, call.version);
  if (!listing.ok() || !(*listing)->ready())
    return absl::NotFoundError("no model " + Quote(call.model) +
                               " is ready; /v1/models lists them");
  Response response;
  JsonWriter json(response.body);
  WriteModel(**listing, json);
  return response;
}

}  // namespace lengthwise::http
