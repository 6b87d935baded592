#include "server/http/text_codec.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/json.h"
#include "core/json/tensor_json.h"
#include "core/text/unicode.h"

namespace lengthwise::http {
namespace {

using Kind = Json::Kind;

// No answer depends on these.
constexpr auto kIgnoredFields =
    std::to_array<std::string_view>({"batch_size", "model", "options", "request_id", "user"});

Ids ReadIds(const Json& list) {
  const std::string bytes = ElementsFromJson(list, DType::kInt32);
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
  if (const absl::Status fits = CheckItemCount(list.size()); !fits.ok()) list.Fail(fits);
  std::vector<Json> items = list.Items(kMostItems);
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

absl::StatusOr<Codec::Outline> TextCodec::Inspect(const Model& model) {
  ABSL_RETURN_IF_ERROR(model.preprocessor().status());
  slices_ = model.pipeline().Cut(question_);
  decoded_ = 0;
  token_count_ = 0;
  reply_bytes_ = bytes_at_end_;
  return Outline{.slices = slices_, .streams = streams_};
}

absl::StatusOr<InferenceRequest> TextCodec::Decode(const Model& model, size_t slice) {
  const Question part = question_.Slice(slices_[slice].items);
  InferenceRequest request{.items = Items(model.signature(), part.parameters.text.first),
                           .outputs = AllOutputs(model.signature()),
                           .priority = part.parameters.priority.value_or(kDefaultPriority),
                           .dimensions = part.parameters.dimensions};
  ABSL_ASSIGN_OR_RETURN(const double bytes, AddItems(model.pipeline(), part, request.items));
  if (slice < decoded_) return request;
  ++decoded_;
  reply_bytes_ += bytes;
  const size_t repeated = part.task == Task::kCompare && slice > 0 ? 1 : 0;
  for (const Row& row : request.items.rows().subspan(repeated)) token_count_ += row.lengths.front();
  return request;
}

absl::StatusOr<int64_t> TextCodec::Collect(const Listing& listing, size_t slice,
                                           InferenceReply reply) {
  if (slice == 0) Begin(listing, json_);
  ABSL_RETURN_IF_ERROR(Write(listing, question_.Slice(slices_[slice].items), reply, json_));
  return std::ssize(response().body);
}

Response TextCodec::TakePart(const Listing& listing, const Summary& summary) {
  AddHeaders(listing, summary);
  return std::exchange(response(), {});
}

absl::StatusOr<int64_t> TextCodec::Encode(const Listing& listing, const Summary& summary) {
  End(listing, json_);
  AddHeaders(listing, summary);
  return std::ssize(response().body);
}

void TextCodec::AddHeaders(const Listing& listing, const Summary& summary) {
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
  add_time("x-tokenization-time", summary.decoding);
  add_time("x-queue-time", summary.timings.queued);
  add_time("x-inference-time", summary.timings.running);
  if (summary.truncated) headers.emplace_back("x-truncated", "true");
}

QuestionCodec::QuestionCodec(const Json& body, std::initializer_list<std::string_view> own,
                             std::initializer_list<Task> tasks)
    : TextCodec(body, own, tasks) {
  question_.task = *tasks.begin();
}

absl::StatusOr<double> QuestionCodec::AddItems(const TaskPipeline& pipeline, const Question& slice,
                                               Items& items) {
  return pipeline.Prepare(slice, items);
}

void QuestionCodec::Begin(const Listing& /*listing*/, JsonWriter& json) {
  if (in_list_) json.BeginList();
}

absl::Status QuestionCodec::Write(const Listing& listing, const Question& slice,
                                  const InferenceReply& reply, JsonWriter& json) {
  ABSL_ASSIGN_OR_RETURN(const TaskAnswers answers,
                        listing.served->model().pipeline().Finish(slice, reply.outputs));
  for (const TaskAnswer& answer : answers) Add(answer, json);
  return absl::OkStatus();
}

void QuestionCodec::End(const Listing& /*listing*/, JsonWriter& json) {
  if (in_list_) json.EndList();
}

}  // namespace lengthwise::http
