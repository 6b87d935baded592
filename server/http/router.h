// From a request to its route, and from what that gives to a response.
#ifndef LENGTHWISE_SERVER_HTTP_ROUTER_H_
#define LENGTHWISE_SERVER_HTTP_ROUTER_H_

#include <optional>

#include "absl/functional/any_invocable.h"

#include "server/http/call.h"
#include "server/http/route_codec.h"

namespace lengthwise::http {

struct Match;

// Thread-safe.
class Router {
 public:
  // The connection that a request came on.
  struct Origin {
    size_t connection = 0;
    std::string_view host;
  };

  using Respond = absl::AnyInvocable<void(Response) &&>;

  explicit Router(const Site& site) : site_(site) {}

  // The response that needs only a request's head: to a preflight, or the refusal of a foreign
  // page, or of a request that has no route or no token.
  std::optional<Response> Screen(const Request& head) const;

  // An error in the dialect of as much of a request as has been read. It is counted.
  Response Refuse(const Request& request, const absl::Status& why) const;

  // Requires that Screen has passed it. Does not wait. Calls `respond` exactly once, on any thread
  // and possibly before it returns. A large response may first go to `send_part`, some of its body
  // at a time. `respond` then gets the rest, or an error, which comes too late to be sent.
  [[nodiscard]] Dispatcher::Pending Handle(Request request, const Origin& origin, Respond respond,
                                           SendResponsePart send_part) const;

  // Whether it is a health check, which a server answers however busy it is.
  static bool IsProbe(const Request& head);

  const Site& site() const { return site_; }

 private:
  Response Error(Dialect dialect, const absl::Status& why) const;
  Caller CallerOf(const Request& request, const Match& match, const Origin& origin) const;
  void Answer(Handler& handler, Call& call, const Caller& caller, Respond respond) const;
  Headers CorsFor(const Request& request) const;

  const Site site_;
};

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_ROUTER_H_
