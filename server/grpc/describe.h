// A model, in the messages that describe it to clients.
#ifndef LENGTHWISE_SERVER_GRPC_DESCRIBE_H_
#define LENGTHWISE_SERVER_GRPC_DESCRIBE_H_

#include "serving/repository.h"

#include "proto/inference.pb.h"

namespace lengthwise {

// All but the name and the versions. The properties hold what the protocol has no field for.
void DescribeMetadata(const Model& model, inference::ModelMetadataResponse& metadata);

// All but the name.
void DescribeConfig(const Model& model, inference::ModelConfig& config);

void DescribeStatistics(const Listing& listing, inference::ModelStatistics& message);

void DescribeState(const Listing& listing, inference::RepositoryIndexResponse::ModelIndex& entry);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_DESCRIBE_H_
