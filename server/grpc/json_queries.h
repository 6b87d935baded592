// The answers of describe.h as JSON, in the form that Triton gives over REST. Callers need no
// protobuf.
#ifndef LENGTHWISE_SERVER_GRPC_JSON_QUERIES_H_
#define LENGTHWISE_SERVER_GRPC_JSON_QUERIES_H_

#include <string>

#include "absl/status/statusor.h"

#include "server/parts.h"

namespace lengthwise {

absl::StatusOr<std::string> ServerAsJson(const ServiceParts& parts);
absl::StatusOr<std::string> RepositoryAsJson(const Repository& repository, bool only_ready);

absl::StatusOr<std::string> MetadataAsJson(const Repository& repository, const std::string& name,
                                           const std::string& version);
absl::StatusOr<std::string> ConfigAsJson(const Repository& repository, const std::string& name,
                                         const std::string& version);
absl::StatusOr<std::string> StatisticsAsJson(const Repository& repository, const std::string& name,
                                             const std::string& version);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_JSON_QUERIES_H_
