#include "server/first_call.h"

#include <array>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "server/http/choice.h"

namespace lengthwise {
namespace {

struct Example {
  std::string_view task;
  std::string_view route;
  std::string_view body;
};

constexpr std::string_view kSentence = R"({"inputs": "The ferry leaves Oslo at noon."})";

constexpr auto kExamples = std::to_array<Example>({
    {"embedding", "/v1/embeddings", R"({"input": "The ferry leaves Oslo at noon."})"},
    {"sparse-embedding", "/embed_sparse", kSentence},
    {"token-embedding", "/embed_all", kSentence},
    {"reranking", "/rerank", R"({"query": "When is the ferry?", "texts": ["It leaves at noon."]})"},
    {"classification", "/predict", kSentence},
    {"tagging", "/", kSentence},
    {"question-answering", "/",
     R"({"inputs": {"question": "When?", "context": "It leaves at noon."}})"},
});

std::string PercentEncode(std::string_view text) {
  std::string encoded;
  for (const uint8_t byte : text) {
    const bool plain = absl::ascii_isalnum(byte) || byte == '-' || byte == '_' || byte == '.';
    encoded += plain ? absl::StrFormat("%c", byte) : absl::StrFormat("%%%02X", byte);
  }
  return encoded;
}

}  // namespace

std::optional<std::string> FirstCall(const Repository& repository, const std::string& url,
                                     bool needs_token) {
  const std::vector<ListingPtr> ready = http::ReadyModels(repository);
  for (const ListingPtr& listing : ready) {
    for (const Example& example : kExamples) {
      const Model& model = listing->served->model();
      if (model.description().source.task != example.task || !model.preprocessor().ok()) continue;
      return absl::StrCat("curl ", url,
                          ready.size() > 1 ? "/models/" + PercentEncode(listing->name) : "",
                          example.route, needs_token ? R"( -H "Authorization: Bearer $TOKEN")" : "",
                          " -d '", example.body, "'");
    }
  }
  return std::nullopt;
}

}  // namespace lengthwise
