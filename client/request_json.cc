#include "client/request_json.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

#include "core/base/line_reader.h"
#include "core/base/status.h"
#include "core/json/item_json.h"
#include "core/json/json.h"
#include "core/json/tensor_json.h"

namespace lengthwise::client {
namespace {

// Each line stays at its own number, so that the parser's errors point to the right one.
absl::StatusOr<std::string> ReadAll(LineReader& reader) {
  std::string text;
  int64_t last_line = 1;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, reader.Next());
    if (!line) return text;
    const auto breaks = static_cast<size_t>(reader.line_number() - last_line);
    if (text.size() + breaks + line->size() > LineReader::kMaxLineBytes) {
      return Invalid("%s: a request in JSON may have at most %d bytes", reader.name(),
                     LineReader::kMaxLineBytes);
    }
    text.append(breaks, '\n').append(*line);
    last_line = reader.line_number();
  }
}

}  // namespace

absl::StatusOr<InferRequest> ParseInputs(std::string_view text, const ModelInfo& model) {
  JsonDocument document(text);
  ABSL_RETURN_IF_ERROR(document.status());
  const Json object = document.root();
  InferRequest request;
  ABSL_ASSIGN_OR_RETURN(std::optional<OwnedText> item, TextFromJson(object));
  if (item) {
    request.text = std::move(item->text);
    if (item->pair) request.text_pair = *std::move(item->pair);
    return request;
  }
  std::vector<TensorType> types;
  types.reserve(model.inputs.size());
  for (const TensorInfo& input : model.inputs) types.push_back({input.name, input.dtype});
  ABSL_ASSIGN_OR_RETURN(std::vector<NamedTensor> tensors, TensorsFromJson(object, "input", types));
  for (auto& [name, tensor] : tensors) request.inputs.emplace(std::move(name), std::move(tensor));
  return request;
}

absl::StatusOr<InferRequest> ReadInputs(const std::string& path, const ModelInfo& model) {
  ABSL_ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(path));
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadAll(reader));
  if (text.empty()) return Invalid("%s is empty; it should hold one JSON object", reader.name());
  absl::StatusOr<InferRequest> inputs = ParseInputs(text, model);
  if (!inputs.ok()) return About(reader.name(), inputs.status());
  return inputs;
}

absl::StatusOr<std::vector<InferRequest>> ReadInputLines(const std::string& path,
                                                         const ModelInfo& model) {
  ABSL_ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(path));
  std::vector<InferRequest> requests;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<std::string_view> line, reader.Next());
    if (!line) break;
    absl::StatusOr<InferRequest> inputs = ParseInputs(*line, model);
    if (!inputs.ok()) return About(reader.Where(), inputs.status());
    requests.push_back(*std::move(inputs));
  }
  if (!requests.empty()) return requests;
  return Invalid("%s is empty; it should hold one JSON object per line", reader.name());
}

std::string FormatInputs(const InferRequest& request) {
  const auto* const text = std::get_if<std::string>(&request.text);
  if (text == nullptr) return FormatTensors(request.inputs);
  nlohmann::json object = {{"text", *text}};
  if (const auto* pair = std::get_if<std::string>(&request.text_pair)) object["text_pair"] = *pair;
  return FormatJson(object);
}

std::string FormatReply(const InferReply& reply) {
  if (reply.answers.empty()) return FormatTensors(reply.outputs);
  const std::string answers = absl::StrJoin(reply.answers, ",");
  return absl::StrCat(R"({"answer":)", reply.answers.size() == 1 ? answers : "[" + answers + "]",
                      "}");
}

std::string FormatTensors(const NamedTensors& tensors) {
  std::string text;
  JsonWriter json(text);
  json.Object([&] {
    for (const auto& [name, tensor] : tensors) json.Key(name).Verbatim(TensorToJson(tensor));
  });
  return text;
}

}  // namespace lengthwise::client
