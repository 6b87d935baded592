// OpenTelemetry's HTTP client, with gzip. Its packaged builds leave that out.
#ifndef LENGTHWISE_SERVER_TELEMETRY_GZIP_CLIENT_H_
#define LENGTHWISE_SERVER_TELEMETRY_GZIP_CLIENT_H_

#include <memory>

#include "opentelemetry/ext/http/client/http_client.h"

namespace lengthwise {

std::shared_ptr<opentelemetry::ext::http::client::HttpClient> MakeGzipClient();

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_TELEMETRY_GZIP_CLIENT_H_
