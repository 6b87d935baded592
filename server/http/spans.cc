// Entities and answers, which are spans of the caller's text. Both tokenize again to write their
// reply: that costs little beside the model, and a waiting request then holds no offsets.
#include <algorithm>
#include <iterator>
#include <vector>

#include "core/base/status.h"
#include "core/text/answers.h"
#include "core/text/entities.h"
#include "server/http/task_codecs.h"

namespace lengthwise::http {
namespace {

constexpr double kEntityBytesPerToken = 32;
constexpr double kAnswerBytes = 256;
constexpr size_t kMostAnswers = 1000;

// An item's output, which must have `width` values for each of its tokens.
absl::StatusOr<std::vector<float>> PerToken(const InferenceReply& reply, size_t output, size_t item,
                                            const Tokens& tokens, size_t width) {
  if (output < reply.outputs.size()) {
    std::vector<float> values = FloatsOf(reply.outputs[output].at(item));
    if (values.size() == tokens.size() * width) return values;
  }
  return Refusal(Fault::kWrongTask, "the model's outputs are not its task's logits for each token");
}

class EntitiesCodec final : public TextCodec {
 public:
  explicit EntitiesCodec(const Json& body)
      : TextCodec({"tagging"}),
        is_batch_(body["inputs"].kind() == Json::Kind::kList),
        stride_(body["parameters"]["stride"].Count()) {
    for (const Json& text : is_batch_ ? ReadList(body["inputs"]) : std::vector{body["inputs"]}) {
      texts_.push_back({.text = Keep(text.String())});
    }
    const Json parameters = body["parameters"];
    ReadOptions(body, parameters);
    options_.prompt_name = "";  // It would shift the offsets.
    if (const auto chosen = parameters["aggregation_strategy"].Choice(kAggregationNames)) {
      aggregation_ = static_cast<Aggregation>(*chosen);
    }
    if (const Json labels = parameters["ignore_labels"]; labels.present()) {
      ignored_.clear();
      for (const Json& label : labels.Items(kMostTexts)) ignored_.push_back(Keep(label.String()));
    }
  }

 private:
  // One window, unless a stride was given.
  absl::StatusOr<std::vector<Encoding>> Windows(const Preprocessor& preprocessor,
                                                const Text& text) const {
    std::vector<Encoding> windows;
    if (!stride_) {
      ABSL_RETURN_IF_ERROR(preprocessor.Encode({&text, 1}, options_, [&](Encoding encoding) {
        windows.push_back(std::move(encoding));
        return absl::OkStatus();
      }));
      return windows;
    }
    ABSL_RETURN_IF_ERROR(CheckText(text.text));
    const Tokenizer& tokenizer = preprocessor.tokenizer();
    const size_t most = preprocessor.max_tokens();
    const size_t room = most - std::min(tokenizer.Added(/*pair=*/false), most);
    if (*stride_ >= room) return Invalid("stride must be below %d, got %d", room, *stride_);
    const Tokens tokens = tokenizer.Split(text.text);
    const std::vector<TokenRange> parts = CutIntoWindows(tokens, room, *stride_);
    if (parts.size() > kMostTexts) return TooManyWindows();
    for (const TokenRange part : parts)
      windows.push_back({.tokens = tokenizer.Join(part, std::nullopt)});
    return windows;
  }

  static absl::Status TooManyWindows() {
    return Invalid("the texts make over %d windows; send less, or lower stride", kMostTexts);
  }

  absl::StatusOr<double> AddItems(const Model& /*model*/, const Preprocessor& preprocessor,
                                  Items& items) override {
    double bytes = 0;
    for (const Text& text : texts_) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<Encoding> windows, Windows(preprocessor, text));
      if (items.size() + windows.size() > kMostTexts) return TooManyWindows();
      for (const Encoding& window : windows) {
        if (window.truncated) items.NoteTruncation();
        ABSL_RETURN_IF_ERROR(preprocessor.Add(window.tokens, items));
        bytes += kEntityBytesPerToken * static_cast<double>(window.tokens.size());
      }
    }
    return bytes;
  }

  absl::Status Write(const Listing& listing, const InferenceReply& reply,
                     JsonWriter& json) override {
    const Model& model = listing.served->model();
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> labels,
                          LabelsOf(model, /*per_token=*/true));
    ABSL_ASSIGN_OR_RETURN(const Preprocessor* preprocessor, model.preprocessor());
    std::vector<std::vector<Entity>> by_text;
    size_t item = 0;
    for (const Text& text : texts_) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<Encoding> windows, Windows(*preprocessor, text));
      const CharIndex index(text.text);
      const EntityFinder finder{preprocessor->tokenizer(), index, labels, aggregation_};
      std::vector<Entity>& found = by_text.emplace_back();
      for (const auto& [tokens, truncated] : windows) {
        ABSL_ASSIGN_OR_RETURN(auto logits, PerToken(reply, 0, item++, tokens, labels.size()));
        std::ranges::copy_if(
            finder.Find(tokens, std::move(logits)), std::back_inserter(found),
            [&](const Entity& entity) { return std::ranges::count(ignored_, entity.label) == 0; });
      }
      if (windows.size() > 1) found = WithoutOverlaps(std::move(found));
    }
    const auto write_texts = [&] {
      for (const std::vector<Entity>& entities : by_text) WriteEntities(entities, json);
    };
    is_batch_ ? void(json.List(write_texts)) : write_texts();
    return absl::OkStatus();
  }

  void WriteEntities(const std::vector<Entity>& entities, JsonWriter& json) const {
    const bool of_tokens = aggregation_ == Aggregation::kNone;
    json.List([&] {
      for (const Entity& entity : entities) {
        json.Object([&] {
          json.Member(of_tokens ? "entity" : "entity_group", entity.label);
          if (of_tokens) json.Member("index", entity.index);
          json.Member("score", entity.score).Member("word", entity.word);
          json.Member("start", entity.span.begin).Member("end", entity.span.end);
        });
      }
    });
  }

  const bool is_batch_;
  const std::optional<size_t> stride_;  // The tokens that neighbouring windows share.
  Aggregation aggregation_ = Aggregation::kSimple;
  std::vector<std::string_view> ignored_ = {"O"};
};

class AnswersCodec final : public TextCodec {
 public:
  explicit AnswersCodec(const Json& body)
      : TextCodec({"question-answering"}),
        question_(Keep(body["inputs"]["question"].String())),
        context_(Keep(body["inputs"]["context"].String())) {
    const Json given = body["parameters"];
    const auto positive = [&](std::string_view key, size_t otherwise) {
      const size_t count = given[key].Count().value_or(otherwise);
      if (count < 1 || count > kMostAnswers)
        given[key].Fail(Invalid("must be from 1 to %d", kMostAnswers));
      return count;
    };
    asked_ = {.top_k = positive("top_k", asked_.top_k),
              .max_answer_len = positive("max_answer_len", asked_.max_answer_len),
              .max_seq_len = given["max_seq_len"].Count(),
              .doc_stride = given["doc_stride"].Count(),
              .align_to_words = given["align_to_words"].Flag().value_or(true),
              .handle_impossible_answer = given["handle_impossible_answer"].Flag().value_or(false)};
  }

 private:
  absl::StatusOr<double> AddItems(const Model& /*model*/, const Preprocessor& preprocessor,
                                  Items& items) override {
    ABSL_ASSIGN_OR_RETURN(const auto windows,
                          AskInWindows(preprocessor, question_, context_, asked_));
    for (const Tokens& window : windows) ABSL_RETURN_IF_ERROR(preprocessor.Add(window, items));
    return kAnswerBytes * static_cast<double>(asked_.top_k);
  }

  absl::Status Write(const Listing& listing, const InferenceReply& reply,
                     JsonWriter& json) override {
    ABSL_ASSIGN_OR_RETURN(const Preprocessor* preprocessor, listing.served->model().preprocessor());
    ABSL_ASSIGN_OR_RETURN(const auto windows,
                          AskInWindows(*preprocessor, question_, context_, asked_));
    AnswerFinder finder(context_, asked_);
    for (size_t item = 0; item < windows.size(); ++item) {
      ABSL_ASSIGN_OR_RETURN(auto starts, PerToken(reply, 0, item, windows[item], 1));
      ABSL_ASSIGN_OR_RETURN(auto ends, PerToken(reply, 1, item, windows[item], 1));
      finder.Add(windows[item], std::move(starts), std::move(ends));
    }
    const std::vector<AnswerSpan> answers = std::move(finder).Best();
    const auto write_answers = [&] {
      for (const AnswerSpan& answer : answers) {
        json.Object([&] {
          json.Member("score", answer.score).Member("answer", answer.text);
          json.Member("start", answer.span.begin).Member("end", answer.span.end);
        });
      }
    };
    answers.size() == 1 ? write_answers() : void(json.List(write_answers));
    return absl::OkStatus();
  }

  const std::string_view question_;
  const std::string_view context_;
  AnswerOptions asked_;
};

}  // namespace

std::unique_ptr<TextCodec> MakeEntitiesCodec(const Json& body) {
  return std::make_unique<EntitiesCodec>(body);
}

std::unique_ptr<TextCodec> MakeAnswersCodec(const Json& body) {
  return std::make_unique<AnswersCodec>(body);
}

}  // namespace lengthwise::http
