// How a client proves itself, and whom it trusts.
#ifndef LENGTHWISE_CLIENT_CREDENTIALS_H_
#define LENGTHWISE_CLIENT_CREDENTIALS_H_

#include <grpcpp/security/credentials.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

#include "lengthwise/client.h"

namespace lengthwise::client {

struct Credentials {
  // Reads the files that `options` name. An error names the file, and never quotes from it.
  static absl::StatusOr<Credentials> Read(const ClientOptions& options);

  std::shared_ptr<grpc::ChannelCredentials> channel;
  std::string authorization;  // That header's value. Empty if there is no token.
};

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_CREDENTIALS_H_
