// Takes the connections to a port, for either protocol.
#ifndef LENGTHWISE_SERVER_NET_ACCEPTOR_H_
#define LENGTHWISE_SERVER_NET_ACCEPTOR_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "server/dispatch/limit_log.h"
#include "server/net/roster.h"

namespace lengthwise {

// Its destructor closes the port, and leaves the connections to their owners.
class Acceptor {
 public:
  struct Options {
    std::string address;       // HOST:PORT.
    std::string_view setting;  // A literal: the one that gave the address.
    bool ipv6_too = false;     // Whether 0.0.0.0 and localhost stand for both families.
  };

  // It owns the socket, which does not block. `refusal` is an error if the roster was full.
  using Serve = std::function<void(int socket, const absl::Status& refusal)>;

  // `roster` and `limits` must outlive it. `serve` is called on a thread of its own.
  static absl::StatusOr<std::unique_ptr<Acceptor>> Open(const Options& options, Roster& roster,
                                                        LimitLog& limits, Serve serve);

  virtual ~Acceptor() = default;

  virtual int port() const = 0;
};

// `wanted`, but no more than three quarters of the limit on open files.
int64_t WithinDescriptorLimit(int64_t wanted);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_NET_ACCEPTOR_H_
