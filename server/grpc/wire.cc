#include "server/grpc/wire.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensors are little-endian");

using inference::InferParameter;
using inference::InferTensorContents;
using inference::ModelInferRequest;
using Parameters = google::protobuf::Map<std::string, InferParameter>;

constexpr int64_t kMostMessageBytes = std::numeric_limits<int32_t>::max();

template <typename T>
std::string_view BytesOf(const google::protobuf::RepeatedField<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <typename T>
absl::StatusOr<std::string_view> Narrow(const google::protobuf::RepeatedField<T>& values,
                                        DType dtype, WireRequest& decoded) {
  if (DTypeBytes(dtype) == sizeof(T)) return BytesOf(values);
  std::string& bytes = decoded.narrowed.emplace_front(values.size() * DTypeBytes(dtype), '\0');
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

absl::Status RefuseExtensions(const Parameters& parameters) {
  if (parameters.empty()) return absl::OkStatus();
  for (const char* const key : {"shared_memory_region", "classification"}) {
    if (parameters.contains(key))
      return absl::UnimplementedError(absl::StrCat(key, " is not offered"));
  }
  return absl::OkStatus();
}

absl::StatusOr<SentTensor> DecodeTensor(const ModelInferRequest& message, int index,
                                        WireRequest& decoded) {
  const ModelInferRequest::InferInputTensor& input = message.inputs(index);
  if (std::cmp_greater(input.shape_size(), kMostAxes)) {
    return Invalid("has %d axes; the limit is %d", input.shape_size(), kMostAxes);
  }
  if (input.datatype() == "BYTES")
    return Invalid("BYTES is not offered; send numbers, such as token ids");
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

absl::Status DecodeInputs(const ModelInferRequest& message, const Signature& signature,
                          WireRequest& decoded) {
  for (const ModelInferRequest::InferInputTensor& input : message.inputs()) {
    ABSL_RETURN_IF_ERROR(RefuseExtensions(input.parameters()));
  }
  if (const int raw = message.raw_input_contents_size(); raw > 0 && raw != message.inputs_size()) {
    return Invalid("raw_input_contents needs one entry for each of the %d inputs, got %d",
                   message.inputs_size(), raw);
  }
  // One more than the model takes is enough to name an unknown or repeated one.
  const int count = std::min(message.inputs_size(), static_cast<int>(signature.inputs.size()) + 1);
  for (int index = 0; index < count; ++index) {
    absl::StatusOr<SentTensor> tensor = DecodeTensor(message, index, decoded);
    if (!tensor.ok()) return About("input " + Quote(message.inputs(index).name()), tensor.status());
    decoded.tensors.push_back(*std::move(tensor));
  }
  return absl::OkStatus();
}

absl::Status ChooseOutputs(const ModelInferRequest& message, const Signature& signature,
                           WireRequest& decoded) {
  for (const ModelInferRequest::InferRequestedOutputTensor& asked : message.outputs()) {
    ABSL_RETURN_IF_ERROR(RefuseExtensions(asked.parameters()));
    ABSL_ASSIGN_OR_RETURN(const Leaf* leaf, FindByWireName(signature.outputs, asked.name()));
    const size_t output = leaf - signature.outputs.data();
    if (std::ranges::count(decoded.outputs, output) > 0) {
      return Invalid("%s: was asked for twice", leaf->entry.subject);
    }
    decoded.outputs.push_back(output);
  }
  if (message.outputs().empty()) decoded.outputs = AllOutputs(signature);
  return absl::OkStatus();
}

// 0 if it is absent, which is also what clients send for "none".
absl::StatusOr<uint64_t> Count(const Parameters& parameters, const char* key) {
  const auto found = parameters.find(key);
  if (found == parameters.end()) return 0;
  const InferParameter& value = found->second;
  if (value.has_uint64_param()) return value.uint64_param();
  if (value.has_int64_param() && value.int64_param() >= 0) return value.int64_param();
  return Invalid("the parameter %s must be an integer of 0 or more", key);
}

absl::Status DecodeParameters(const Parameters& parameters, WireRequest& decoded) {
  if (parameters.empty()) return absl::OkStatus();
  constexpr uint64_t kMicrosecondsPerYear = uint64_t{365} * 24 * 3600 * 1'000'000;
  ABSL_ASSIGN_OR_RETURN(const uint64_t timeout, Count(parameters, "timeout"));
  if (timeout > 0 && timeout < kMicrosecondsPerYear)
    decoded.timeout = std::chrono::microseconds(timeout);
  ABSL_ASSIGN_OR_RETURN(const uint64_t priority, Count(parameters, "priority"));
  if (priority > 0)
    decoded.priority = static_cast<int>(std::min<uint64_t>(priority, kLowestPriority));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<WireRequest> WireRequest::Read(const ModelInferRequest& message,
                                              const Signature& signature) {
  WireRequest decoded;
  ABSL_RETURN_IF_ERROR(DecodeInputs(message, signature, decoded));
  ABSL_RETURN_IF_ERROR(ChooseOutputs(message, signature, decoded));
  ABSL_RETURN_IF_ERROR(DecodeParameters(message.parameters(), decoded));
  return decoded;
}

absl::Status EncodeOutputs(const Signature& signature, const OutputChoice& outputs,
                           const Stack& stack, InferenceReply reply,
                           inference::ModelInferResponse& response) {
  constexpr int64_t kRoomForHeaders = int64_t{1} << 20;
  int64_t bytes = kRoomForHeaders + std::ssize(response.id());
  for (size_t i = 0; i < outputs.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(HostTensor tensor, stack.Restack(outputs[i], reply.outputs[i]));
    bytes += std::ssize(tensor.bytes);
    if (bytes > kMostMessageBytes) {
      return absl::ResourceExhaustedError("the reply is over 2 GiB; ask for fewer rows or outputs");
    }
    inference::ModelInferResponse::InferOutputTensor& output = *response.add_outputs();
    output.set_name(signature.outputs[outputs[i]].spec.wire_name);
    output.set_datatype(DTypeWireName(tensor.dtype));
    output.mutable_shape()->Add(tensor.dims.begin(), tensor.dims.end());
    response.add_raw_output_contents(std::move(tensor.bytes));
  }
  if (reply.truncated) (*response.mutable_parameters())["truncated"].set_bool_param(true);
  return absl::OkStatus();
}

}  // namespace lengthwise
