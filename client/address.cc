#include "client/address.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "core/base/status.h"

namespace lengthwise::client {
namespace {

bool IsHost(std::string_view host) {
  if (host.starts_with('[')) return host.size() > 2 && host.ends_with(']');
  return !host.empty() && std::ranges::all_of(host, [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '.' || letter == '-' || letter == '_';
  });
}

bool IsPort(std::string_view text) {
  int port = 0;
  return std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &port) &&
         port > 0 && port <= std::numeric_limits<uint16_t>::max();
}

absl::Status CheckAddress(std::string_view address) {
  if (absl::StrContains(address, "://")) {
    return Invalid("address %s must be HOST:PORT; leave out the part up to '://'", Quote(address));
  }
  const size_t colon = address.rfind(':');
  if (colon == std::string_view::npos || !IsHost(address.substr(0, colon)) ||
      !IsPort(address.substr(colon + 1))) {
    return Invalid("address %s must be HOST:PORT, such as 127.0.0.1:8001 or [::1]:8001",
                   Quote(address));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseAddresses(std::string_view text) {
  std::vector<std::string> addresses;
  for (const std::string_view part : absl::StrSplit(text, ',')) {
    ABSL_RETURN_IF_ERROR(CheckAddress(addresses.emplace_back(absl::StripAsciiWhitespace(part))));
  }
  return addresses;
}

bool IsLoopback(std::string_view address) {
  return address.starts_with("127.") || address.starts_with("localhost:") ||
         address.starts_with("[::1]:");
}

}  // namespace lengthwise::client
