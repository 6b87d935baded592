// HTTP requests and responses, as plain values.
#ifndef LENGTHWISE_SERVER_HTTP_MESSAGE_H_
#define LENGTHWISE_SERVER_HTTP_MESSAGE_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lengthwise::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Request {
  // The first header of that name, which must be in lower case.
  std::optional<std::string_view> Header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return std::nullopt;
  }

  // All the headers of that name, between commas.
  std::string Joined(std::string_view name) const {
    std::string all;
    for (const auto& [key, value] : headers) {
      if (key == name) all.append(all.empty() ? "" : ",").append(value);
    }
    return all;
  }

  std::string method;
  std::string target;
  Headers headers;  // With their names in lower case.
  std::string body;
};

struct Response {
  int status = 200;
  std::string_view content_type = "application/json";  // A literal.
  Headers headers;                                     // They never hold a caller's text.
  std::string body;
};

}  // namespace lengthwise::http

#endif  // LENGTHWISE_SERVER_HTTP_MESSAGE_H_
