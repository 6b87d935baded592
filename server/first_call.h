// Something for a newcomer to try.
#ifndef LENGTHWISE_SERVER_FIRST_CALL_H_
#define LENGTHWISE_SERVER_FIRST_CALL_H_

#include <optional>
#include <string>

#include "server/dispatch/repository.h"

namespace lengthwise {

// A curl command for the first model that a text route serves. `url` is "http://HOST:PORT".
std::optional<std::string> FirstCall(const Repository& repository, const std::string& url,
                                     bool needs_token);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_FIRST_CALL_H_
