// An inference of the Open Inference Protocol, whether it came over gRPC, as REST, from a file or
// from Python.
#ifndef LENGTHWISE_CORE_MODEL_WIRE_REQUEST_H_
#define LENGTHWISE_CORE_MODEL_WIRE_REQUEST_H_

#include <cstdint>
#include <forward_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/annotation/bytes.h"
#include "core/model/model.h"
#include "core/rows/stack.h"

namespace lengthwise {

// What a message asks for. It borrows the message's bytes.
struct WireRequest {
  struct Strings {
    Dims dims;
    std::vector<std::string_view> elements;
  };

  // A BYTES input.
  absl::Status AddText(std::string_view name, Strings strings);

  // With `class_count` above 0, the output is to come as that many of its greatest elements.
  absl::Status AskFor(const Signature& signature, std::string_view name, uint64_t class_count);

  // One of the protocol's, or of a task's. InvalidArgument if there is no such parameter.
  absl::Status SetParameter(std::string_view name, const nlohmann::json& value);

  // Whether the model can give what it asks for, whatever its items are.
  absl::Status Check(const Model& model, bool has_text) const;

  absl::InlinedVector<SentTensor, 3> tensors;
  std::optional<Strings> text;
  std::optional<Strings> text_pair;
  BatchAxis batch_axis = BatchAxis::kOptional;
  Parameters parameters;
  OutputChoice outputs;                      // In the order asked. Empty asks for all.
  absl::InlinedVector<uint64_t, 2> classes;  // For each of those.
  bool wants_answer = false;                 // The task's, in place of the outputs.
  bool wants_fingerprint = false;
  bool keeps_padding = true;  // Whether outputs get back the padding that a mask marked.
  std::optional<Duration> timeout;
  std::forward_list<std::string> converted;  // Tensors that came in another form.
};

struct WireOutput {
  std::string_view name;
  std::string_view datatype;
  HostTensor tensor;   // Of kBytesType, its bytes are raw elements and its dtype means nothing.
  std::string shapes;  // In JSON, each item's own shape. Empty if none has been padded.
};

// Takes a WireRequest to a model, and lays the reply out as the request was. Call its methods in
// order, Decode and Collect once for each slice. `request` has to stay as it is from Inspect on.
class WireCall {
 public:
  // Fills in `request.outputs` if that is empty.
  absl::StatusOr<Slices> Inspect(const Model& model, WireRequest& request);

  // The result borrows the request's tensors.
  absl::StatusOr<InferenceRequest> Decode(const Model& model, const WireRequest& request,
                                          size_t slice);

  ReplySize Weigh(const WireRequest& request) const;

  absl::StatusOr<int64_t> Collect(const Model& model, const WireRequest& request, size_t slice,
                                  InferenceReply reply);

  // The result borrows the model.
  absl::StatusOr<std::vector<WireOutput>> Outputs(const Model& model, const WireRequest& request);

 private:
  absl::StatusOr<Stack> AddTensors(const Model& model, const WireRequest& request, Interval part,
                                   Items& items) const;

  Question question_;
  Slices slices_;
  size_t decoded_ = 0;
  bool has_batch_axis_ = false;
  std::optional<Stack> stack_;  // Unset if texts were sent for an answer.
  double answer_bytes_ = 0;     // Then, what to expect.

  ItemOutputs outputs_;
  int64_t largest_item_bytes_ = 0;
  HostTensor answer_;  // With only an embedding's axis, if it has one.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_WIRE_REQUEST_H_
