// The answers to the calls that only ask about the server and its models.
#ifndef LENGTHWISE_SERVER_GRPC_DESCRIBE_H_
#define LENGTHWISE_SERVER_GRPC_DESCRIBE_H_

#include <string>

#include "absl/status/status.h"

#include "proto/inference.pb.h"
#include "server/parts.h"

namespace lengthwise {

void DescribeServer(const ServiceParts& parts, inference::ServerMetadataResponse& metadata);

// The properties hold what the protocol has no field for.
absl::Status DescribeMetadata(const Repository& repository, const std::string& name,
                              const std::string& version,
                              inference::ModelMetadataResponse& metadata);

absl::Status DescribeConfig(const Repository& repository, const std::string& name,
                            const std::string& version, inference::ModelConfig& config);

// An empty name means every model.
absl::Status DescribeStatistics(const Repository& repository, const std::string& name,
                                const std::string& version,
                                inference::ModelStatisticsResponse& response);

void DescribeRepository(const Repository& repository, bool only_ready,
                        inference::RepositoryIndexResponse& index);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_DESCRIBE_H_
