// What a transport does to have a request run.
#ifndef LENGTHWISE_SERVER_DISPATCH_CODEC_H_
#define LENGTHWISE_SERVER_DISPATCH_CODEC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "core/model/model.h"
#include "server/dispatch/memory_pool.h"

namespace lengthwise {

struct Listing;

// What is known of a request before its message has been read.
struct Caller {
  PeerId peer = 0;
  TimePoint deadline = kNever;

  // Only for Telemetry. The first two are literals, and over gRPC there is no `method`.
  std::string_view method;  // "POST"
  std::string_view route;   // "v2/models/*/infer"
  std::string traceparent;
  std::string tracestate;
};

// One message in a transport's own format, and then its reply. The dispatcher calls these in order,
// never two at once, and stops at the first error. They may throw.
class Codec {
 public:
  struct Envelope {
    std::string_view model;  // These two last until Encode.
    std::string_view version;
    int64_t bytes = 0;      // The memory that the message holds.
    bool has_text = false;  // Decode will tokenize, so it gets a thread that is kept for that.
  };

  struct Decoded {
    // The dispatcher fills in its deadline and its bytes. With no items the model does not run, and
    // Encode gets an empty reply.
    InferenceRequest request;
    std::optional<Duration> timeout;
    double reply_bytes = 0;  // About what the reply's tensors will take, once encoded.
  };

  virtual ~Codec() = default;

  virtual absl::StatusOr<Envelope> Open() = 0;

  // After a wait for memory this is called again, possibly with a newer model.
  virtual absl::StatusOr<Decoded> Decode(const Model& model) = 0;

  // Frees the message, and returns the size of the reply.
  virtual absl::StatusOr<int64_t> Encode(const Listing& listing, InferenceReply reply) = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_CODEC_H_
