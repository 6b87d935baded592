// Reranking, in TEI's form and in that of Cohere and Jina.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"

#include "core/base/status.h"
#include "server/http/routes.h"
#include "server/http/tei.h"

namespace lengthwise::http {
namespace {

using Kind = Json::Kind;

// The member that holds a document's text.
std::string FieldToRank(const Json& body) {
  if (const Json chunks = body["max_chunks_per_doc"]; chunks.Count().value_or(1) != 1)
    chunks.Fail(Invalid("a document is scored as one text; leave it out, and split long ones"));
  const Json fields = body["rank_fields"];
  const std::vector<std::string> names =
      fields.present() ? fields.Strings(kMostItems) : std::vector<std::string>();
  if (names.size() > 1) fields.Fail(Invalid("may name one field; join several into one text"));
  return names.empty() ? "text" : names.front();
}

// Where the form of a reply differs between those who send `documents`.
enum class Form : uint8_t {
  kTei,
  kCohere,
  kJina,      // It returns the documents unless it is told not to.
  kInfinity,  // It returns a text as a string, and not in an object.
};

class RerankCodec final : public QuestionCodec {
 public:
  RerankCodec(const Json& body, Form form)
      : QuestionCodec(body,
                      {"query", form == Form::kTei ? "texts" : "documents", "top_n", "return_text",
                       "return_documents", "rank_fields", "max_chunks_per_doc"},
                      {Task::kRerank}),
        tei_(form == Form::kTei),
        bare_texts_(form == Form::kInfinity),
        with_texts_(
            body["return_text"].Or(body["return_documents"]).Flag().value_or(form == Form::kJina)),
        top_n_(body["top_n"].Count().value_or(0)) {
    const std::string_view query = Keep(body["query"].String());
    const std::string field = FieldToRank(body);
    for (const Json& document : ReadList(body[tei_ ? "texts" : "documents"])) {
      const bool is_object = document.kind() == Kind::kObject;
      question_.texts.push_back(
          {.text = query, .pair = Keep((is_object ? document[field] : document).String())});
      objects_.push_back(is_object && with_texts_ && !tei_ ? Keep(document.Text()) : "");
      if (with_texts_) {
        bytes_at_end_ += static_cast<double>(
            std::max(objects_.back().size(), question_.texts.back().pair.value_or("").size()));
      }
    }
    question_.parameters.bounded_scores = true;
    in_list_ = streams_ = false;
  }

 private:
  void Add(const TaskAnswer& answer, JsonWriter& /*json*/) override { answers_.push_back(answer); }

  void End(const Listing& listing, JsonWriter& json) override {
    const auto write_results = [&] {
      for (const size_t best : Ranking(answers_, top_n_ == 0 ? SIZE_MAX : top_n_))
        WriteResult(best, std::get<Relevance>(answers_[best]).score, json);
    };
    if (tei_) return void(json.List(write_results));
    json.Object([&] {
      json.Member("id",
                  absl::StrFormat("rerank-%016x", absl::Uniform<uint64_t>(absl::InsecureBitGen())));
      json.Member("model", listing.name).Key("results").List(write_results);
      WriteUsage(json);
    });
  }

  void WriteResult(size_t index, float score, JsonWriter& json) const {
    const auto write_text = [&] { json.Member("text", question_.texts[index].pair); };
    json.Object([&] {
      json.Member("index", index).Member(tei_ ? "score" : "relevance_score", score);
      if (!with_texts_) return;
      if (tei_) return write_text();
      json.Key("document");
      if (!objects_[index].empty()) return void(json.Verbatim(objects_[index]));
      bare_texts_ ? json.Value(question_.texts[index].pair) : json.Object(write_text);
    });
  }

  const bool tei_;
  const bool bare_texts_;
  const bool with_texts_;
  const size_t top_n_;                     // 0 means all.
  std::vector<std::string_view> objects_;  // By document: its JSON, if it is to come back whole.
  TaskAnswers answers_;
};

Dialect DialectOf(const Json& body) {
  return body["documents"].present() ? Dialect::kCohere : Dialect::kTei;
}

}  // namespace

std::unique_ptr<TextCodec> MakeRerankCodec(const Json& body) {
  return std::make_unique<RerankCodec>(
      body, DialectOf(body) == Dialect::kTei ? Form::kTei : Form::kInfinity);
}

absl::StatusOr<Outcome> Rerank(Call& call) {
  ABSL_ASSIGN_OR_RETURN(const Json body, call.ReadJson());
  call.dialect = DialectOf(body);
  return TextCodec::Start(call, MakeRerankCodec(body));
}

absl::StatusOr<Outcome> CohereRerank(Call& call) {
  return TextCodec::Start<RerankCodec>(call, Form::kCohere);
}

absl::StatusOr<Outcome> JinaRerank(Call& call) {
  return TextCodec::Start<RerankCodec>(call, Form::kJina);
}

}  // namespace lengthwise::http
