// What a route is given, and what it gives back.
#ifndef LENGTHWISE_SERVER_HTTP_CALL_H_
#define LENGTHWISE_SERVER_HTTP_CALL_H_

#include <memory>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "prometheus/collectable.h"

#include "config/settings.h"
#include "core/json/document.h"
#include "server/dispatch/codec.h"
#include "server/http/errors.h"
#include "server/http/message.h"
#include "server/parts.h"

namespace lengthwise::http {

// What every route may use. What it refers to must outlive the listener.
struct Site {
  ServiceParts parts;
  const Settings& settings;
  MemoryBudget budget;
  const prometheus::Collectable* metrics = nullptr;  // Null if they are off.
  bool only_metrics = false;                         // As on the port for them, which has no token.
};

// It lasts only while its route runs.
struct Call {
  // Its JSON, or the first `size` bytes of the body as that. Call it once. It must be an
  // object, and nothing at all counts as an empty one.
  absl::StatusOr<Json> ReadJson(size_t size = std::string::npos);

  // The first error in what has been read of that.
  absl::Status json_status() const { return json ? json->status() : absl::OkStatus(); }

  const Site& site;
  Request& request;   // With its body inflated.
  Dialect dialect;    // Of an error.
  std::string model;  // As the path names them, or empty.
  std::string version;
  std::unique_ptr<JsonDocument> json;
};

class HttpCodec : public Codec {
 public:
  // After Encode has passed.
  Response& response() { return response_; }

  // What SendPart sends: the response, with as much of the body as has been made since the last.
  virtual Response TakePart(const Listing& /*listing*/, const Summary& /*summary*/) { return {}; }

  Arrival Measure() override { return {}; }

 private:
  Response response_;
};

// The response; or an inference that makes it; or work for the model manager, whose success is an
// empty one.
using Outcome = std::variant<Response, std::unique_ptr<HttpCodec>, TaskThread::Work>;

using Handler = absl::StatusOr<Outcome>(Call&);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_CALL_H_
