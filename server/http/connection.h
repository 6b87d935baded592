// One HTTP/1.1 connection, from its first byte to its last.
#ifndef LENGTHWISE_SERVER_HTTP_CONNECTION_H_
#define LENGTHWISE_SERVER_HTTP_CONNECTION_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/ssl/context.hpp"

#include "core/base/mutex.h"
#include "server/http/router.h"
#include "server/net/roster.h"

namespace lengthwise::http {

// What the connections of one listener share. It must outlive them.
struct Commons {
  Router router;
  Mutex tls_mutex;
  std::shared_ptr<boost::asio::ssl::context> tls ABSL_GUARDED_BY(tls_mutex);  // Null if it is off.
  Roster roster;
  std::atomic<int64_t> over_limit = 0;      // Connections that the roster had no room for.
  std::atomic<int64_t> incoming_bytes = 0;  // Of the bodies that are on their way in.
};

// Returns at once. All of the connection's work is done by the one thread that runs the socket's
// executor, and none of it waits. If `refusal` is an error, it answers only a health check.
void ServeConnection(boost::asio::ip::tcp::socket socket, const absl::Status& refusal,
                     Commons& commons);

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_CONNECTION_H_
