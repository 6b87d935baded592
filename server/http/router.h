// From a request to its route, and from what that gives to a response.
#ifndef LENGTHWISE_SERVER_HTTP_ROUTER_H_
#define LENGTHWISE_SERVER_HTTP_ROUTER_H_

#include <optional>

#include "absl/functional/any_invocable.h"

#include "server/http/call.h"

namespace lengthwise::http {

// Thread-safe.
class Router {
 public:
  using Respond = absl::AnyInvocable<void(Response) &&>;

  explicit Router(const Site& site) : site_(site) {}

  // The response that needs only a request's head: to a preflight, or the refusal of a foreign
  // page, or of a request that has no route or no token.
  std::optional<Response> Screen(const Request& head) const;

  // An error in the dialect of as much of a request as has been read. It is counted.
  Response Refuse(const Request& request, const absl::Status& why) const;

  // Requires that Screen has passed it. Does not wait. Calls `respond` exactly once, on any thread
  // and possibly before it returns.
  [[nodiscard]] Dispatcher::Pending Handle(Request request, PeerId peer, Respond respond) const;

  const Site& site() const { return site_; }

 private:
  Response Error(Dialect dialect, const absl::Status& why) const;
  Headers CorsFor(const Request& request) const;

  const Site site_;
};

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_ROUTER_H_
