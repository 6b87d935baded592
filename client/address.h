// The servers' addresses, as users write them.
#ifndef LENGTHWISE_CLIENT_ADDRESS_H_
#define LENGTHWISE_CLIENT_ADDRESS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lengthwise::client {

// One HOST:PORT, or several between commas. InvalidArgument, with the fix, for anything else.
absl::StatusOr<std::vector<std::string>> ParseAddresses(std::string_view text);

bool IsLoopback(std::string_view address);

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_ADDRESS_H_
