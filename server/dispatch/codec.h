// What a transport does to have a request run.
#ifndef LENGTHWISE_SERVER_DISPATCH_CODEC_H_
#define LENGTHWISE_SERVER_DISPATCH_CODEC_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/hash/hash.h"
#include "absl/status/statusor.h"

#include "core/model/model.h"
#include "server/dispatch/memory_pool.h"

namespace lengthwise {

struct Listing;

// Those of W3C's trace context, of B3 and of Jaeger.
inline constexpr auto kTraceHeaders =
    std::to_array<const char*>({"traceparent", "tracestate", "b3", "x-b3-traceid", "x-b3-spanid",
                                "x-b3-sampled", "uber-trace-id"});

// What is known of a request before its message has been read.
struct Caller {
  // `joined` gives all the headers of a name, between commas.
  void NoteTraceHeaders(const auto& joined) {
    for (const char* name : kTraceHeaders) {
      if (std::string value = joined(name); !value.empty())
        trace_headers.emplace_back(name, std::move(value));
    }
  }

  PeerId peer = 0;
  TimePoint deadline = kNever;

  // Only for Telemetry. The first two are literals, and over gRPC there is no `method`.
  std::string_view method;                                              // "POST"
  std::string_view route;                                               // "v2/models/*/infer"
  std::vector<std::pair<std::string_view, std::string>> trace_headers;  // Of kTraceHeaders.
  bool secure = false;
};

// Who shares the device and the memory as one: a `connection`, or if a proxy says for whom it calls
// in `forwarded`, that caller, on all the connections from the proxy's `host`.
inline PeerId PeerOf(size_t connection, std::string_view host, std::string_view forwarded) {
  return forwarded.empty() ? connection : absl::HashOf(host, forwarded);
}

// One message in a transport's own format, and then its reply. The dispatcher calls these in order,
// never two at once, and stops at the first error. They may throw.
//
// A large request moves in slices, so that no call takes long. "Work" is counted in the bytes of
// memory that a call touches, which stands for its time too.
class Codec {
 public:
  struct Arrival {
    int64_t bytes = 0;
    int64_t work_bytes = 0;  // Of Open.
  };

  struct Envelope {
    std::string_view model;  // These two last until Encode.
    std::string_view version;
    int64_t bytes = 0;  // The memory that the message holds from now on.
    bool has_text = false;
  };

  struct Outline {
    Slices slices;
    std::optional<Duration> timeout;
    bool streams = false;  // Whether it has SendPart.
  };

  struct Summary {
    bool truncated = false;
    Duration decoding = {};
    Timings timings;
  };

  virtual ~Codec() = default;

  // For Telemetry: the status of the response for `outcome`, if the transport is HTTP.
  virtual int HttpStatus(const absl::Status& /*outcome*/) const { return 0; }

  virtual Arrival Measure() = 0;
  virtual absl::StatusOr<Envelope> Open() = 0;

  // After a wait for memory it all starts again from here, possibly with a newer model.
  virtual absl::StatusOr<Outline> Inspect(const Model& model) = 0;

  // Each slice in order, and then again those that there was no room to keep. The dispatcher fills
  // in the deadline, the caller and the bytes. With no items the model does not run.
  virtual absl::StatusOr<InferenceRequest> Decode(const Model& model, size_t slice) = 0;

  // Of the whole reply, once each slice has been decoded.
  virtual ReplySize Weigh() const = 0;

  // Each slice in order. Returns the size of the reply so far, less what has been sent.
  virtual absl::StatusOr<int64_t> Collect(const Listing& listing, size_t slice,
                                          InferenceReply reply) = 0;

  // Sends the reply so far, and calls `sent` on any thread once that has gone or never will.
  virtual void SendPart(const Listing& /*listing*/, const Summary& /*summary*/,
                        absl::AnyInvocable<void() &&> /*sent*/) {}

  // Frees the message, and returns the size of the reply, less what has been sent.
  virtual absl::StatusOr<int64_t> Encode(const Listing& listing, const Summary& summary) = 0;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_CODEC_H_
