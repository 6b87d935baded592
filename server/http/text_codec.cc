#include "server/http/text_codec.h"

#include <array>

#include "absl/strings/str_cat.h"

#include "core/base/status.h"
#include "core/rows/stack.h"
#include "core/text/unicode.h"

namespace lengthwise::http {
namespace {

using Kind = Json::Kind;

// What a float32 takes in JSON, over its own size.
constexpr double kJsonOverBinary = 3;

constexpr auto kSides = std::to_array<std::string_view>({"right", "left"});

Ids ReadIds(const Json& list) {
  const std::string bytes = list.Elements(DType::kInt32);
  Ids ids(bytes.size() / sizeof(int32_t));
  bytes.copy(reinterpret_cast<char*>(ids.data()), bytes.size());
  return ids;
}

}  // namespace

absl::StatusOr<Outcome> TextCodec::Start(const Call& call, std::unique_ptr<TextCodec> codec) {
  ABSL_RETURN_IF_ERROR(call.json_status());
  ABSL_ASSIGN_OR_RETURN(const ListingPtr listing,
                        ChooseModel(call, codec->tasks_, std::exchange(codec->named_model_, {})));
  codec->model_ = listing->name;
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
      bytes_ += std::ssize(ids_.emplace_back(ReadIds(item))) * int64_t{sizeof(int32_t)};
    } else {
      texts_.push_back({.text = Keep(item.String())});
    }
  }
}

void TextCodec::ReadOptions(const Json& body, const Json& parameters) {
  const auto option = [&](std::string_view key) { return body[key].Or(parameters[key]); };
  options_.truncate = option("truncate").Flag().value_or(true);
  options_.prompt_name = option("prompt_name").OptionalString();
  bytes_ += std::ssize(options_.prompt_name.value_or(""));
  if (const auto side = option("truncation_direction").Choice(kSides)) {
    options_.side = static_cast<TruncationSide>(*side);
  }
}

absl::StatusOr<Codec::Envelope> TextCodec::Open() {
  return Envelope{.model = model_, .bytes = bytes_, .has_text = true};
}

absl::StatusOr<double> TextCodec::AddItems(const Model& model, const Preprocessor& preprocessor,
                                           Items& items) {
  if (ids_.empty()) {
    ABSL_RETURN_IF_ERROR(preprocessor.Add(texts_, options_, items));
  } else if (options_.prompt_name) {
    return Invalid("prompt_name is for text; send that in place of token ids, or leave it out");
  }
  for (size_t i = 0; i < ids_.size(); ++i) {
    ABSL_RETURN_IF_ERROR(About(absl::StrCat("ids ", i), preprocessor.AddIds(ids_[i], items)));
  }
  const Stack stack = Stack::OfList(items, /*has_batch_axis=*/true);
  double bytes = 0;
  for (const size_t output : AllOutputs(model.signature())) bytes += stack.ExpectedBytes(output);
  return kJsonOverBinary * bytes;
}

absl::StatusOr<Codec::Decoded> TextCodec::Decode(const Model& model) {
  ABSL_RETURN_IF_ERROR(CheckTask(model, tasks_));
  const TimePoint began = std::chrono::steady_clock::now();
  Decoded decoded{.request = {.items = Items(model.signature()),
                              .outputs = AllOutputs(model.signature()),
                              .dimensions = dimensions_}};
  Items& items = decoded.request.items;
  ABSL_ASSIGN_OR_RETURN(decoded.reply_bytes, AddItems(model, **model.preprocessor(), items));
  token_count_ = 0;
  for (const Row& row : items.rows()) token_count_ += row.lengths.front();
  tokenizing_ = std::chrono::steady_clock::now() - began;
  return decoded;
}

absl::StatusOr<int64_t> TextCodec::Encode(const Listing& listing, InferenceReply reply) {
  JsonWriter json(response().body);
  ABSL_RETURN_IF_ERROR(Write(listing, reply, json));
  if (!json.all_finite()) return NotFinite();
  AddHeaders(reply, listing.served->model().facts().device == "cpu");
  return std::ssize(response().body);
}

void TextCodec::AddHeaders(const InferenceReply& reply, bool on_cpu) {
  Headers& headers = response().headers;
  const auto add_time = [&](const char* name, Duration time) {
    headers.emplace_back(name, absl::StrCat(time / std::chrono::milliseconds(1)));
  };
  const Duration total = std::chrono::steady_clock::now() - arrived_;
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

absl::StatusOr<std::vector<std::string>> LabelsOf(const Model& model, bool per_token) {
  const Leaf& output = model.signature().outputs.front();
  const std::vector<LeafAxis>& axes = output.item_axes;
  if (!per_token && axes.empty()) return std::vector<std::string>{"LABEL_0"};
  if (axes.size() != (per_token ? 2 : 1) || axes.back().kind != Axis::Kind::kFixed) {
    return Refusal(Fault::kWrongTask,
                   absl::StrCat(output.entry.subject, " does not hold a score for each label"));
  }
  std::vector<std::string> labels = model.description().outputs.at(output.spec.wire_name).labels;
  while (std::ssize(labels) < axes.back().size)
    labels.push_back(absl::StrCat("LABEL_", labels.size()));
  return labels;
}

Activation ActivationOf(const Model& model) {
  const Description& description = model.description();
  const Leaf& output = model.signature().outputs.front();
  const bool is_one = output.item_axes.empty() || output.item_axes.back().size == 1;
  const Activation usual = is_one ? Activation::kSigmoid : Activation::kSoftmax;
  const Activation own = description.outputs.at(output.spec.wire_name).activation.value_or(usual);
  return own == Activation::kNone && description.source.task == "reranking" ? usual : own;
}

}  // namespace lengthwise::http
