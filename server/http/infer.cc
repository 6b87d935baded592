// The Open Inference Protocol's inference over REST, with Triton's binary tensors.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/json/json.h"
#include "core/json/json_writer.h"
#include "core/json/tensor_json.h"
#include "core/model/wire_request.h"
#include "server/http/compression.h"
#include "server/http/routes.h"

namespace lengthwise::http {
namespace {

constexpr size_t kMostTensors = 1024;

// What an element takes in JSON, over what a float32 does.
constexpr double kJsonOverBinary = 3;

void RefuseSharedMemory(const Json& tensor) {
  const Json region = tensor["parameters"]["shared_memory_region"];
  if (region.present()) region.Fail(absl::UnimplementedError("is not offered"));
}

Dims ReadShape(const Json& shape) {
  Dims dims;
  for (const Json& size : shape.Items(kMostAxes)) {
    dims.push_back(static_cast<int64_t>(std::min<uint64_t>(size.Count().value_or(0), INT64_MAX)));
  }
  return dims;
}

void WriteData(const WireOutput& output, JsonWriter& json) {
  if (output.datatype != kBytesType) return WriteElements(output.tensor, json);
  json.List(*SplitBytes(output.tensor.bytes, SIZE_MAX));
}

// The body is the one input that the model needs. Its size gives the one axis that may vary.
absl::StatusOr<SentTensor> AsOnlyInput(const Signature& signature, std::string_view bytes) {
  const auto input = std::ranges::find_if(signature.inputs, &Leaf::required);
  SentTensor tensor{.name = input->spec.wire_name, .dtype = input->spec.dtype, .bytes = bytes};
  int64_t fixed_bytes = DTypeBytes(tensor.dtype);
  for (const LeafAxis& axis : input->item_axes) {
    tensor.dims.push_back(axis.kind == Axis::Kind::kFixed ? axis.size : -1);
    fixed_bytes *= std::max<int64_t>(tensor.dims.back(), 1);
  }
  if (std::ranges::count_if(signature.inputs, &Leaf::required) > 1 ||
      std::ranges::count(tensor.dims, -1) > 1) {
    return Invalid("a body with no JSON needs a model of one input, with at most one free axis");
  }
  std::ranges::replace(tensor.dims, -1, std::ssize(bytes) / fixed_bytes);
  if (input->batched()) tensor.dims.insert(tensor.dims.begin(), 1);
  return tensor;
}

class InferCodec final : public HttpCodec {
 public:
  explicit InferCodec(Call& call)
      : model_(call.model),
        version_(call.version),
        encoding_(ChooseEncoding(call.request.Header("accept-encoding").value_or(""))) {}

  absl::Status Read(Call& call) {
    size_t json_size = call.request.body.size();
    const auto header = call.request.Header("inference-header-content-length");
    if (header &&
        (!absl::SimpleAtoi(*header, &json_size) || json_size > call.request.body.size())) {
      return Invalid(
          "Inference-Header-Content-Length must be from 0 to the body's %d bytes, got %s",
          call.request.body.size(), Quote(*header));
    }
    ABSL_ASSIGN_OR_RETURN(const Json body, call.ReadJson(json_size));
    if (json_size < call.request.body.size()) {
      unread_ = Keep(std::move(call.request.body)).substr(json_size);
    }
    is_raw_ = all_binary_ = header && json_size == 0;
    if (is_raw_) return absl::OkStatus();
    id_ = body["id"].OptionalString();
    bytes_ += std::ssize(id_.value_or(""));
    ReadParameters(body["parameters"]);
    for (const Json& input : body["inputs"].Items(kMostTensors)) {
      const absl::Status read = ReadInput(input);
      if (!read.ok()) input.Fail(read);
    }
    if (body["outputs"].present()) ReadOutputs(body["outputs"]);
    ABSL_RETURN_IF_ERROR(call.json_status());
    if (unread_.empty()) return absl::OkStatus();
    return Invalid("%d bytes follow those that binary_data_size accounts for", unread_.size());
  }

  absl::StatusOr<Envelope> Open() override {
    return Envelope{.model = model_,
                    .version = version_,
                    .bytes = bytes_,
                    .has_text = request_.text.has_value()};
  }

  absl::StatusOr<Outline> Inspect(const Model& model) override {
    if (is_raw_) {
      ABSL_ASSIGN_OR_RETURN(const SentTensor only, AsOnlyInput(model.signature(), unread_));
      request_.tensors = {only};
    }
    request_.outputs.clear();
    request_.classes.clear();
    for (const Asked& asked : asked_) {
      ABSL_RETURN_IF_ERROR(request_.AskFor(model.signature(), asked.name, asked.classes));
    }
    ABSL_ASSIGN_OR_RETURN(Slices slices, call_.Inspect(model, request_));
    return Outline{.slices = std::move(slices), .timeout = request_.timeout};
  }

  absl::StatusOr<InferenceRequest> Decode(const Model& model, size_t slice) override {
    return call_.Decode(model, request_, slice);
  }

  ReplySize Weigh() const override {
    const auto [expected, least] = call_.Weigh(request_);
    return {.expected = expected * Growth(), .least = least * Growth()};
  }

  absl::StatusOr<int64_t> Collect(const Listing& listing, size_t slice,
                                  InferenceReply reply) override {
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, call_.Collect(listing.served->model(), request_,
                                                             slice, std::move(reply)));
    return static_cast<int64_t>(static_cast<double>(bytes) * Growth());
  }

  absl::StatusOr<int64_t> Encode(const Listing& listing, const Summary& summary) override {
    const bool truncated = summary.truncated;
    ABSL_ASSIGN_OR_RETURN(const std::vector<WireOutput> outputs,
                          call_.Outputs(listing.served->model(), request_));
    std::string& body = response().body;
    JsonWriter json(body);
    json.Object([&] {
      if (id_) json.Member("id", *id_);
      json.Member("model_name", listing.name).Member("model_version", listing.version);
      if (truncated || request_.wants_fingerprint) {
        json.Key("parameters").Object([&] {
          if (truncated) json.Member("truncated", true);
          if (request_.wants_fingerprint) json.Member("fingerprint", listing.served->fingerprint());
        });
      }
      json.Key("outputs").List([&] {
        for (size_t i = 0; i < outputs.size(); ++i) WriteOutput(outputs[i], IsBinary(i), json);
      });
    });
    const bool has_binary =
        asked_.empty() ? all_binary_ : std::ranges::any_of(asked_, &Asked::binary);
    if (has_binary) {
      response().content_type = "application/octet-stream";
      response().headers.emplace_back("Inference-Header-Content-Length", absl::StrCat(body.size()));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (IsBinary(i)) body += outputs[i].tensor.bytes;
    }
    // Floats would shrink by a tenth, for twenty times the work.
    if (encoding_ && !has_binary) Compress(*encoding_, response());
    return std::ssize(body);
  }

 private:
  struct Asked {
    std::string_view name;
    uint64_t classes = 0;
    bool binary = false;
  };

  std::string_view Keep(std::string bytes) {
    bytes_ += std::ssize(bytes);
    return request_.converted.emplace_front(std::move(bytes));
  }

  void ReadParameters(const Json& parameters) {
    parameters.ForEachMember([&](std::string_view name, const Json& value) {
      const std::string text = value.Text();
      bytes_ += std::ssize(text);
      const absl::Status set = request_.SetParameter(name, ParseJson(text).value_or(nullptr));
      if (!set.ok()) parameters.Fail(set);
    });
    all_binary_ = parameters["binary_data_output"].Flag().value_or(false);
  }

  absl::Status ReadInput(const Json& input) {
    RefuseSharedMemory(input);
    const std::string_view name = Keep(std::string(input["name"].String()));
    const std::string_view datatype = input["datatype"].String();
    Dims dims = ReadShape(input["shape"]);
    std::optional<std::string_view> binary;
    if (const auto size = input["parameters"]["binary_data_size"].Count()) {
      if (*size > unread_.size()) {
        return Invalid("binary_data_size is %d, but %d bytes are left", *size, unread_.size());
      }
      binary = unread_.substr(0, *size);
      unread_.remove_prefix(*size);
    }
    if (datatype == kBytesType) {
      ABSL_ASSIGN_OR_RETURN(auto elements,
                            binary ? SplitBytes(*binary, kMostItems) : KeepStrings(input["data"]));
      return request_.AddText(name, {.dims = std::move(dims), .elements = std::move(elements)});
    }
    ABSL_ASSIGN_OR_RETURN(const DType dtype, ParseDType(datatype));
    request_.tensors.push_back(
        {.name = name,
         .dtype = dtype,
         .dims = std::move(dims),
         .bytes = binary ? *binary : Keep(ElementsFromJson(input["data"], dtype))});
    return absl::OkStatus();
  }

  std::vector<std::string_view> KeepStrings(const Json& data) {
    std::vector<std::string_view> kept;
    for (std::string& text : data.Strings(kMostItems)) kept.push_back(Keep(std::move(text)));
    return kept;
  }

  void ReadOutputs(const Json& outputs) {
    for (const Json& output : outputs.Items(kMostTensors)) {
      RefuseSharedMemory(output);
      asked_.push_back({.name = Keep(std::string(output["name"].String())),
                        .classes = output["parameters"]["classification"].Count().value_or(0),
                        .binary = output["parameters"]["binary_data"].Flag().value_or(false)});
    }
  }

  double Growth() const { return IsBinary(0) ? 1 : kJsonOverBinary; }

  bool IsBinary(size_t output) const {
    return asked_.empty() ? all_binary_ : asked_[output].binary;
  }

  static void WriteOutput(const WireOutput& output, bool binary, JsonWriter& json) {
    json.Object([&] {
      json.Member("name", output.name).Member("datatype", output.datatype);
      json.Key("shape").List(output.tensor.dims);
      if (!binary) WriteData(output, json.Key("data"));
      if (!binary && output.shapes.empty()) return;
      json.Key("parameters").Object([&] {
        if (binary) json.Member("binary_data_size", output.tensor.bytes.size());
        if (!output.shapes.empty()) json.Member("shapes", output.shapes);
      });
    });
  }

  const std::string model_;
  const std::string version_;
  const std::optional<std::string_view> encoding_;
  std::optional<std::string> id_;
  WireRequest request_;
  WireCall call_;
  std::vector<Asked> asked_;
  std::string_view unread_;  // Of the bytes that follow the JSON.
  int64_t bytes_ = 0;
  bool is_raw_ = false;
  bool all_binary_ = false;  // If no output is asked for by name.
};

}  // namespace

absl::StatusOr<Outcome> Infer(Call& call) {
  auto codec = std::make_unique<InferCodec>(call);
  ABSL_RETURN_IF_ERROR(codec->Read(call));
  return codec;
}

}  // namespace lengthwise::http
