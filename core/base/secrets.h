// Certificates, keys and tokens, as the server and the client read them from files. An error names
// `role` and the file, and never quotes from it.
#ifndef LENGTHWISE_CORE_BASE_SECRETS_H_
#define LENGTHWISE_CORE_BASE_SECRETS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lengthwise {

// The whole text, which must have a block of `kind`, such as "CERTIFICATE". Empty if `file` is.
absl::StatusOr<std::string> ReadPem(std::string_view role, const std::string& file,
                                    std::string_view kind);

// The file's one word. Empty if `file` is.
absl::StatusOr<std::string> ReadToken(std::string_view role, const std::string& file);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_SECRETS_H_
