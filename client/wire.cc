#include "client/wire.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/annotation/bytes.h"
#include "core/annotation/dtype.h"
#include "core/base/catching.h"
#include "core/base/status.h"

namespace lengthwise::client {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensors are little-endian");

constexpr size_t kMaxMessageBytes = std::numeric_limits<int32_t>::max();
constexpr size_t kMaxRank = 64;

absl::Status CheckTensor(const HostTensor& tensor) {
  if (tensor.dims.size() > kMaxRank) {
    return Invalid("has %d axes, and the most is %d", tensor.dims.size(), kMaxRank);
  }
  const std::optional<int64_t> count = CountElements(tensor.dims);
  if (!count) return Invalid("shape %s is negative or too large", FormatDims(tensor.dims));
  const auto size = static_cast<int64_t>(tensor.bytes.size());
  const int64_t width = DTypeBytes(tensor.dtype);
  if (size % width == 0 && size / width == *count) return absl::OkStatus();
  return Invalid("shape %s needs %d elements of %d bytes, got %d bytes", FormatDims(tensor.dims),
                 *count, width, size);
}

std::optional<Parameter> DecodeParameter(const inference::InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param()) return parameter.uint64_param();
  if (parameter.has_double_param()) return parameter.double_param();
  if (parameter.has_string_param()) return parameter.string_param();
  return std::nullopt;
}

void EncodeParameter(const Parameter& value, inference::InferParameter& parameter) {
  std::visit(absl::Overload{[&](bool flag) { parameter.set_bool_param(flag); },
                            [&](int64_t number) { parameter.set_int64_param(number); },
                            [&](uint64_t number) { parameter.set_uint64_param(number); },
                            [&](double number) { parameter.set_double_param(number); },
                            [&](const std::string& text) { parameter.set_string_param(text); }},
             value);
}

absl::Status AddShapes(const inference::ModelInferResponse::InferOutputTensor& output,
                       InferReply& reply) {
  const auto found = output.parameters().find("shapes");
  if (found == output.parameters().end()) return absl::OkStatus();
  return Catching([&] {
    for (const auto& dims : nlohmann::json::parse(found->second.string_param())
                                .get<std::vector<std::vector<int64_t>>>())
      reply.shapes[output.name()].emplace_back(dims.begin(), dims.end());
    return absl::OkStatus();
  });
}

absl::Status AddOutput(const inference::ModelInferResponse::InferOutputTensor& output,
                       std::string bytes, InferReply& reply) {
  if (output.datatype() == kBytesType && output.name() == kAnswerOutput) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string_view> answers, SplitBytes(bytes, SIZE_MAX));
    reply.answers.assign(answers.begin(), answers.end());
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const DType dtype, ParseDType(output.datatype()));
  HostTensor tensor{.dtype = dtype,
                    .dims = Dims(output.shape().begin(), output.shape().end()),
                    .bytes = std::move(bytes)};
  ABSL_RETURN_IF_ERROR(CheckTensor(tensor));
  if (!reply.outputs.emplace(output.name(), std::move(tensor)).second)
    return Invalid("comes twice");
  return AddShapes(output, reply);
}

template <typename... Pieces>
absl::Status Malformed(const Pieces&... pieces) {
  return absl::InternalError(absl::StrCat("the server's reply is malformed: ", pieces...));
}

absl::StatusOr<std::vector<TensorInfo>> DecodeTensorInfos(
    const google::protobuf::RepeatedPtrField<inference::ModelMetadataResponse::TensorMetadata>&
        tensors) {
  std::vector<TensorInfo> infos;
  for (const auto& tensor : tensors) {
    const absl::StatusOr<DType> dtype = ParseDType(tensor.datatype());
    if (!dtype.ok()) return About("tensor " + Quote(tensor.name()), dtype.status());
    infos.push_back({.name = tensor.name(),
                     .dtype = *dtype,
                     .dims = Dims(tensor.shape().begin(), tensor.shape().end())});
  }
  return infos;
}

void AddTexts(const char* name, const Texts& texts, inference::ModelInferRequest& message) {
  if (std::holds_alternative<std::monostate>(texts)) return;
  inference::ModelInferRequest::InferInputTensor& input = *message.add_inputs();
  input.set_name(name);
  input.set_datatype(kBytesType);
  auto& elements = *input.mutable_contents()->mutable_bytes_contents();
  if (const auto* batch = std::get_if<std::vector<std::string>>(&texts)) {
    input.add_shape(std::ssize(*batch));
    elements.Add(batch->begin(), batch->end());
  } else {
    *elements.Add() = std::get<std::string>(texts);
  }
}

absl::Status EncodeText(const InferRequest& request, inference::ModelInferRequest& message) {
  AddTexts("text", request.text, message);
  AddTexts("text_pair", request.text_pair, message);
  if (message.inputs_size() > 0 && !request.inputs.empty()) {
    return Invalid("text takes the place of every other input; leave 'inputs' empty");
  }
  auto& parameters = *message.mutable_parameters();
  for (const auto& [name, value] : request.parameters) EncodeParameter(value, parameters[name]);
  if (request.answer) parameters["answer"].set_bool_param(true);
  if (request.prompt_name) parameters["prompt_name"].set_string_param(*request.prompt_name);
  if (!request.truncate) parameters["truncate"].set_bool_param(false);
  if (request.dimensions) parameters["dimensions"].set_int64_param(*request.dimensions);
  return absl::OkStatus();
}

}  // namespace

absl::Status EncodeRequest(const InferRequest& request, inference::ModelInferRequest& message) {
  if (request.model.empty()) return Invalid("the request names no model; set its 'model'");
  message.set_model_name(request.model);
  message.set_model_version(request.version);
  message.set_id(request.id);
  if (request.priority) {
    if (*request.priority < 1) {
      return Invalid("priority starts at 1, the most urgent, got %d", *request.priority);
    }
    (*message.mutable_parameters())["priority"].set_uint64_param(*request.priority);
  }
  ABSL_RETURN_IF_ERROR(EncodeText(request, message));
  for (const auto& [name, tensor] : request.inputs) {
    const absl::Status status = CheckTensor(tensor);
    if (!status.ok()) return About("input " + Quote(name), status);
    inference::ModelInferRequest::InferInputTensor& input = *message.add_inputs();
    input.set_name(name);
    input.set_datatype(DTypeWireName(tensor.dtype));
    input.mutable_shape()->Assign(tensor.dims.begin(), tensor.dims.end());
    message.add_raw_input_contents(tensor.bytes);
  }
  for (const std::string& name : request.outputs) message.add_outputs()->set_name(name);
  if (message.ByteSizeLong() > kMaxMessageBytes) {
    return Invalid("the request has %d bytes, and gRPC carries at most %d; send fewer rows",
                   message.ByteSizeLong(), kMaxMessageBytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<Headers> EncodeHeaders(const InferRequest& request) {
  Headers headers;
  for (const auto& [name, value] :
       {std::pair("traceparent", &request.traceparent), {"tracestate", &request.tracestate}}) {
    if (!std::ranges::all_of(*value, absl::ascii_isprint))
      return Invalid("%s must be printable ASCII, got %s", name, Quote(*value));
    if (!value->empty()) headers.emplace_back(name, *value);
  }
  return headers;
}

absl::StatusOr<InferReply> DecodeReply(const inference::ModelInferRequest& request,
                                       inference::ModelInferResponse& reply) {
  if (reply.raw_output_contents_size() != reply.outputs_size()) {
    return Malformed("it lists ", reply.outputs_size(), " outputs and has raw contents for ",
                     reply.raw_output_contents_size());
  }
  InferReply result{
      .model = reply.model_name(), .version = reply.model_version(), .id = reply.id()};
  for (int i = 0; i < reply.outputs_size(); ++i) {
    const absl::Status status =
        AddOutput(reply.outputs(i), std::move(*reply.mutable_raw_output_contents(i)), result);
    if (!status.ok()) {
      return Malformed("output ", Quote(reply.outputs(i).name()), ": ", status.message());
    }
  }
  if (const auto asked = request.parameters().find("answer");
      asked != request.parameters().end() && asked->second.bool_param() && result.answers.empty() &&
      !result.outputs.contains(kAnswerOutput)) {
    return absl::UnimplementedError("the server gives no task's answer; upgrade it");
  }
  for (const auto& wanted : request.outputs()) {
    if (!result.outputs.contains(wanted.name())) {
      return Malformed("output ", Quote(wanted.name()), " is missing");
    }
  }
  for (const auto& [name, parameter] : reply.parameters()) {
    if (auto value = DecodeParameter(parameter)) result.parameters.emplace(name, *std::move(value));
  }
  return result;
}

absl::StatusOr<ModelInfo> DecodeModelInfo(const inference::ModelMetadataResponse& message) {
  ModelInfo info{.name = message.name(), .platform = message.platform()};
  info.versions.assign(message.versions().begin(), message.versions().end());
  ABSL_ASSIGN_OR_RETURN(info.inputs, DecodeTensorInfos(message.inputs()));
  ABSL_ASSIGN_OR_RETURN(info.outputs, DecodeTensorInfos(message.outputs()));
  for (const auto& [key, value] : message.properties()) info.properties.emplace(key, value);
  return info;
}

std::vector<ModelState> DecodeModelStates(const inference::RepositoryIndexResponse& message) {
  std::vector<ModelState> states;
  for (const auto& model : message.models()) {
    states.push_back({.name = model.name(),
                      .version = model.version(),
                      .state = model.state(),
                      .reason = model.reason()});
  }
  return states;
}

}  // namespace lengthwise::client
