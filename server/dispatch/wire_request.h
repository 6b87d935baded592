// An inference of the Open Inference Protocol, whether it came over gRPC or as REST.
#ifndef LENGTHWISE_SERVER_DISPATCH_WIRE_REQUEST_H_
#define LENGTHWISE_SERVER_DISPATCH_WIRE_REQUEST_H_

#include <cstdint>
#include <forward_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/model/model.h"
#include "core/rows/stack.h"
#include "server/dispatch/codec.h"

namespace lengthwise {

inline constexpr std::string_view kBytesType = "BYTES";

// The elements of a BYTES tensor in its raw form: each is a uint32 size, and then that many bytes.
absl::StatusOr<std::vector<std::string_view>> SplitBytes(std::string_view raw,
                                                         size_t most = kMostTexts);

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

  // 0 means none, as clients send it.
  void SetTimeout(uint64_t microseconds);
  void SetPriority(uint64_t level);

  absl::InlinedVector<SentTensor, 3> tensors;
  std::optional<Strings> text;
  std::optional<Strings> text_pair;
  TextOptions text_options;
  OutputChoice outputs;                      // In the order asked. Empty asks for all.
  absl::InlinedVector<uint64_t, 2> classes;  // For each of those.
  std::optional<uint64_t> dimensions;
  std::optional<Duration> timeout;
  int priority = kDefaultPriority;
  std::forward_list<std::string> converted;  // Tensors that came in another form.
};

struct WireOutput {
  std::string_view name;
  std::string_view datatype;
  HostTensor
      tensor;  // If that is kBytesType, its bytes are raw elements and its dtype means nothing.
};

// Takes a WireRequest to a model, and lays the reply out as the request was.
class WireCall {
 public:
  // Fills in `request.outputs` if that is empty. The result borrows the request's tensors.
  absl::StatusOr<Codec::Decoded> Decode(const Model& model, WireRequest& request);

  // Requires that Decode has passed. The result borrows the model.
  absl::StatusOr<std::vector<WireOutput>> Outputs(const Model& model, const WireRequest& request,
                                                  InferenceReply reply) const;

 private:
  std::optional<Stack> stack_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_WIRE_REQUEST_H_
