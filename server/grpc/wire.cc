#include "server/grpc/wire.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "nlohmann/json.hpp"

#include "core/base/limits.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

using inference::InferParameter;
using inference::InferTensorContents;
using inference::ModelInferRequest;
using ParameterMap = google::protobuf::Map<std::string, InferParameter>;

constexpr int64_t kMostMessageBytes = std::numeric_limits<int32_t>::max();

template <typename T>
std::string_view BytesOf(const google::protobuf::RepeatedField<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <typename T>
absl::StatusOr<std::string_view> Narrow(const google::protobuf::RepeatedField<T>& values,
                                        DType dtype, WireRequest& decoded) {
  if (DTypeBytes(dtype) == sizeof(T)) return BytesOf(values);
  std::string& bytes = decoded.converted.emplace_front(values.size() * DTypeBytes(dtype), '\0');
  auto* element = reinterpret_cast<std::byte*>(bytes.data());
  for (const T value : values) {
    if (!Holds(dtype, value)) return Invalid("%d does not fit %s", value, DTypeWireName(dtype));
    Store(dtype, value, std::exchange(element, element + DTypeBytes(dtype)));
  }
  return bytes;
}

int64_t CountValues(const InferTensorContents& contents) {
  return int64_t{contents.bool_contents_size()} + contents.int_contents_size() +
         contents.int64_contents_size() + contents.uint_contents_size() +
         contents.uint64_contents_size() + contents.fp32_contents_size() +
         contents.fp64_contents_size() + contents.bytes_contents_size();
}

absl::StatusOr<std::string_view> TypedBytes(const InferTensorContents& contents, DType dtype,
                                            WireRequest& decoded) {
  switch (dtype) {
    case DType::kBool:
      return BytesOf(contents.bool_contents());
    case DType::kInt8:
    case DType::kInt16:
    case DType::kInt32:
      return Narrow(contents.int_contents(), dtype, decoded);
    case DType::kUint8:
    case DType::kUint16:
    case DType::kUint32:
      return Narrow(contents.uint_contents(), dtype, decoded);
    case DType::kInt64:
      return BytesOf(contents.int64_contents());
    case DType::kUint64:
      return BytesOf(contents.uint64_contents());
    case DType::kFloat32:
      return BytesOf(contents.fp32_contents());
    case DType::kFloat64:
      return BytesOf(contents.fp64_contents());
    default:
      return Invalid("%s exists only in raw_input_contents", DTypeWireName(dtype));
  }
}

absl::Status RefuseSharedMemory(const ParameterMap& parameters) {
  if (parameters.empty() || !parameters.contains("shared_memory_region")) return absl::OkStatus();
  return absl::UnimplementedError("shared_memory_region is not offered");
}

absl::Status DecodeText(const ModelInferRequest& message, int index, WireRequest& decoded) {
  const ModelInferRequest::InferInputTensor& input = message.inputs(index);
  WireRequest::Strings strings{.dims = Dims(input.shape().begin(), input.shape().end())};
  if (message.raw_input_contents().empty()) {
    const auto& elements = input.contents().bytes_contents();
    strings.elements.assign(elements.begin(), elements.end());
  } else {
    ABSL_ASSIGN_OR_RETURN(strings.elements,
                          SplitBytes(message.raw_input_contents(index), kMostItems));
  }
  return decoded.AddText(input.name(), std::move(strings));
}

absl::StatusOr<SentTensor> DecodeTensor(const ModelInferRequest& message, int index,
                                        WireRequest& decoded) {
  const ModelInferRequest::InferInputTensor& input = message.inputs(index);
  SentTensor tensor{.name = input.name(), .dims = Dims(input.shape().begin(), input.shape().end())};
  ABSL_ASSIGN_OR_RETURN(tensor.dtype, ParseDType(input.datatype()));
  const int64_t typed_values = input.has_contents() ? CountValues(input.contents()) : 0;
  if (!message.raw_input_contents().empty()) {
    if (typed_values > 0)
      return Invalid("has typed contents in a request with raw ones; use one form");
    tensor.bytes = message.raw_input_contents(index);
    return tensor;
  }
  ABSL_ASSIGN_OR_RETURN(tensor.bytes, TypedBytes(input.contents(), tensor.dtype, decoded));
  if (typed_values * DTypeBytes(tensor.dtype) == std::ssize(tensor.bytes)) return tensor;
  return Invalid("has contents in a list that is not the one for %s", DTypeWireName(tensor.dtype));
}

absl::Status DecodeInput(const ModelInferRequest& message, int index, WireRequest& decoded) {
  const ModelInferRequest::InferInputTensor& input = message.inputs(index);
  if (std::cmp_greater(input.shape_size(), kMostAxes)) {
    return Invalid("has %d axes; the limit is %d", input.shape_size(), kMostAxes);
  }
  if (input.datatype() == kBytesType) return DecodeText(message, index, decoded);
  ABSL_ASSIGN_OR_RETURN(SentTensor tensor, DecodeTensor(message, index, decoded));
  decoded.tensors.push_back(std::move(tensor));
  return absl::OkStatus();
}

absl::Status DecodeInputs(const ModelInferRequest& message, const Signature& signature,
                          WireRequest& decoded) {
  for (const ModelInferRequest::InferInputTensor& input : message.inputs()) {
    ABSL_RETURN_IF_ERROR(RefuseSharedMemory(input.parameters()));
  }
  if (const int raw = message.raw_input_contents_size(); raw > 0 && raw != message.inputs_size()) {
    return Invalid("raw_input_contents needs one entry for each of the %d inputs, got %d",
                   message.inputs_size(), raw);
  }
  // One more than the model takes, or than a pair of texts, names an unknown or repeated one.
  const int count = std::min(message.inputs_size(), static_cast<int>(signature.inputs.size()) + 2);
  for (int index = 0; index < count; ++index) {
    const absl::Status read = DecodeInput(message, index, decoded);
    if (!read.ok()) return About("input " + Quote(message.inputs(index).name()), read);
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ClassCount(const ParameterMap& parameters) {
  const auto found = parameters.find("classification");
  if (found == parameters.end()) return 0;
  const InferParameter& value = found->second;
  if (value.has_uint64_param()) return value.uint64_param();
  if (value.has_int64_param() && value.int64_param() >= 0) return value.int64_param();
  return Invalid("the parameter classification must be an integer of 0 or more");
}

absl::Status ChooseOutputs(const ModelInferRequest& message, const Signature& signature,
                           WireRequest& decoded) {
  for (const ModelInferRequest::InferRequestedOutputTensor& asked : message.outputs()) {
    ABSL_RETURN_IF_ERROR(RefuseSharedMemory(asked.parameters()));
    ABSL_ASSIGN_OR_RETURN(const uint64_t classes, ClassCount(asked.parameters()));
    ABSL_RETURN_IF_ERROR(decoded.AskFor(signature, asked.name(), classes));
  }
  return absl::OkStatus();
}

nlohmann::json AsJson(const InferParameter& value) {
  if (value.has_bool_param()) return value.bool_param();
  if (value.has_int64_param()) return value.int64_param();
  if (value.has_uint64_param()) return value.uint64_param();
  if (value.has_double_param()) return value.double_param();
  return value.has_string_param() ? nlohmann::json(value.string_param()) : nlohmann::json();
}

}  // namespace

bool HasText(const ModelInferRequest& message) {
  return std::ranges::any_of(message.inputs(),
                             [](const auto& input) { return input.datatype() == kBytesType; });
}

absl::StatusOr<WireRequest> ReadMessage(const ModelInferRequest& message,
                                        const Signature& signature) {
  WireRequest decoded;
  ABSL_RETURN_IF_ERROR(DecodeInputs(message, signature, decoded));
  ABSL_RETURN_IF_ERROR(ChooseOutputs(message, signature, decoded));
  for (const auto& [name, value] : message.parameters())
    ABSL_RETURN_IF_ERROR(decoded.SetParameter(name, AsJson(value)));
  return decoded;
}

absl::Status WriteOutputs(std::vector<WireOutput> outputs,
                          inference::ModelInferResponse& response) {
  constexpr int64_t kRoomForHeaders = int64_t{1} << 20;
  int64_t bytes = kRoomForHeaders + std::ssize(response.id());
  for (auto& [name, datatype, tensor, shapes] : outputs) {
    bytes += std::ssize(tensor.bytes);
    if (bytes > kMostMessageBytes) {
      return absl::ResourceExhaustedError("the reply is over 2 GiB; ask for fewer rows or outputs");
    }
    inference::ModelInferResponse::InferOutputTensor& output = *response.add_outputs();
    output.set_name(name);
    output.set_datatype(datatype);
    output.mutable_shape()->Add(tensor.dims.begin(), tensor.dims.end());
    if (!shapes.empty())
      (*output.mutable_parameters())["shapes"].set_string_param(std::move(shapes));
    response.add_raw_output_contents(std::move(tensor.bytes));
  }
  return absl::OkStatus();
}

}  // namespace lengthwise
