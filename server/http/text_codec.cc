#include "server/http/text_codec.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/json.h"
#include "core/text/unicode.h"

namespace lengthwise::http {
namespace {

using Kind = Json::Kind;

// No answer depends on these.
constexpr auto kIgnoredFields = std::to_array<std::string_view>(
    {"batch_size", "model", "options", "priority", "request_id", "user"});

Ids ReadIds(const Json& list) {
  const std::string bytes = list.Elements(DType::kInt32);
  Ids ids(bytes.size() / sizeof(int32_t));
  bytes.copy(reinterpret_cast<char*>(ids.data()), bytes.size());
  return ids;
}

}  // namespace

TextCodec::TextCodec(const Json& body, std::initializer_list<std::string_view> own,
                     std::vector<Task> tasks)
    : tasks_(std::move(tasks)), model_{.name = body["model"].OptionalString().value_or("")} {
  // The top comes last, and so wins.
  ReadParameters(body["parameters"], {});
  ReadParameters(body, own);
}

void TextCodec::ReadParameters(const Json& object, std::initializer_list<std::string_view> own) {
  object.ForEachMember([&](std::string_view name, const Json& value) {
    if (name == "parameters" ||
        std::ranges::count(own, name) + std::ranges::count(kIgnoredFields, name) > 0)
      return;
    if (!parameters_status_.ok()) return;
    const std::string text = value.Text();
    bytes_ += std::ssize(text);
    parameters_status_ = question_.parameters.Set(name, ParseJson(text).value_or(nullptr));
  });
}

absl::StatusOr<Outcome> TextCodec::Start(const Call& call, std::unique_ptr<TextCodec> codec) {
  // A field that is missing says more than the unknown one that was meant for it.
  ABSL_RETURN_IF_ERROR(call.json_status());
  ABSL_RETURN_IF_ERROR(codec->parameters_status_);
  ABSL_ASSIGN_OR_RETURN(codec->model_, ChooseModel(call, codec->tasks_, codec->model_.name));
  return codec;
}

std::string_view TextCodec::Keep(std::string_view text) {
  bytes_ += std::ssize(text) + int64_t{sizeof(std::string) + sizeof(Text)};
  characters_ += CountChars(text);
  return kept_.emplace_front(text);
}

std::vector<Json> TextCodec::ReadList(const Json& list) {
  std::vector<Json> items = list.Items(kMostTexts);
  if (items.empty()) list.Fail(Refusal(Fault::kEmpty, "is empty; send at least one"));
  return items;
}

void TextCodec::ReadTextsOrIds(const Json& inputs) {
  const bool is_one = inputs.kind() != Kind::kList || inputs.FirstKind() == Kind::kNumber;
  const bool are_ids = inputs.FirstKind() == Kind::kNumber || inputs.FirstKind() == Kind::kList;
  for (const Json& item : is_one ? std::vector{inputs} : ReadList(inputs)) {
    if (are_ids) {
      bytes_ += std::ssize(question_.ids.emplace_back(ReadIds(item))) * int64_t{sizeof(int32_t)};
    } else {
      question_.texts.push_back({.text = Keep(item.String())});
    }
  }
}

void TextCodec::WriteUsage(JsonWriter& json) const {
  json.Key("usage").Object(
      [&] { json.Member("prompt_tokens", token_count_).Member("total_tokens", token_count_); });
}

absl::StatusOr<Codec::Envelope> TextCodec::Open() {
  return Envelope{
      .model = model_.name, .version = model_.version, .bytes = bytes_, .has_text = true};
}

absl::StatusOr<Codec::Decoded> TextCodec::Decode(const Model& model) {
  ABSL_RETURN_IF_ERROR(model.preprocessor().status());
  const TimePoint began = std::chrono::steady_clock::now();
  Decoded decoded{.request = {.items = Items(model.signature()),
                              .outputs = AllOutputs(model.signature()),
                              .dimensions = question_.parameters.dimensions}};
  Items& items = decoded.request.items;
  ABSL_ASSIGN_OR_RETURN(decoded.reply_bytes, AddItems(model.pipeline(), items));
  token_count_ = 0;
  for (const Row& row : items.rows()) token_count_ += row.lengths.front();
  tokenizing_ = std::chrono::steady_clock::now() - began;
  return decoded;
}

absl::StatusOr<int64_t> TextCodec::Encode(const Listing& listing, InferenceReply reply) {
  JsonWriter json(response().body);
  ABSL_RETURN_IF_ERROR(Write(listing, reply, json));
  AddHeaders(listing, reply);
  return std::ssize(response().body);
}

void TextCodec::AddHeaders(const Listing& listing, const InferenceReply& reply) {
  const bool on_cpu = listing.served->model().facts().device == "cpu";
  Headers& headers = response().headers;
  const auto add_time = [&](const char* name, Duration time) {
    headers.emplace_back(name, absl::StrCat(time / std::chrono::milliseconds(1)));
  };
  const Duration total = std::chrono::steady_clock::now() - arrived_;
  headers.emplace_back("x-model-version", listing.version);
  headers.emplace_back("x-compute-type", on_cpu ? "cpu" : "gpu");
  headers.emplace_back("x-compute-characters", absl::StrCat(characters_));
  headers.emplace_back("x-compute-tokens", absl::StrCat(token_count_));
  add_time("x-compute-time", total);
  add_time("x-total-time", total);
  add_time("x-tokenization-time", tokenizing_);
  add_time("x-queue-time", reply.timings.queued);
  add_time("x-inference-time", reply.timings.running);
  if (reply.truncated) headers.emplace_back("x-truncated", "true");
}

QuestionCodec::QuestionCodec(const Json& body, std::initializer_list<std::string_view> own,
                             std::initializer_list<Task> tasks)
    : TextCodec(body, own, tasks) {
  question_.task = *tasks.begin();
}

absl::StatusOr<double> QuestionCodec::AddItems(const TaskPipeline& pipeline, Items& items) {
  return pipeline.Prepare(question_, items);
}

absl::Status QuestionCodec::Write(const Listing& listing, const InferenceReply& reply,
                                  JsonWriter& json) {
  ABSL_ASSIGN_OR_RETURN(const TaskAnswers answers,
                        listing.served->model().pipeline().Finish(question_, reply.outputs));
  WriteAnswers(listing, answers, json);
  return absl::OkStatus();
}

void QuestionCodec::WriteAnswers(const Listing& /*listing*/, const TaskAnswers& answers,
                                 JsonWriter& json) {
  const auto write_each = [&] {
    for (const TaskAnswer& answer : answers) WriteAnswer(answer, json);
  };
  in_list_ ? void(json.List(write_each)) : write_each();
}

}  // namespace lengthwise::http
