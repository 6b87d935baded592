#include "server/grpc/json_queries.h"

#include "absl/status/status_macros.h"
#include "google/protobuf/json/json.h"
#include "nlohmann/json.hpp"

#include "core/json/json.h"
#include "server/grpc/describe.h"

namespace lengthwise {
namespace {

absl::StatusOr<std::string> AsJson(const google::protobuf::Message& message) {
  std::string json;
  ABSL_RETURN_IF_ERROR(
      google::protobuf::json::MessageToJsonString(message, &json,
                                                  {.always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  return json;
}

template <typename Message, typename Describe>
absl::StatusOr<std::string> Ask(Describe describe, const Repository& repository,
                                const std::string& name, const std::string& version) {
  Message message;
  ABSL_RETURN_IF_ERROR(describe(repository, name, version, message));
  return AsJson(message);
}

}  // namespace

absl::StatusOr<std::string> ServerAsJson(const ServiceParts& parts) {
  inference::ServerMetadataResponse metadata;
  DescribeServer(parts, metadata);
  return AsJson(metadata);
}

absl::StatusOr<std::string> RepositoryAsJson(const Repository& repository, bool only_ready) {
  inference::RepositoryIndexResponse index;
  DescribeRepository(repository, only_ready, index);
  ABSL_ASSIGN_OR_RETURN(const std::string json, AsJson(index));
  return FormatJson(nlohmann::json::parse(json).at("models"));
}

absl::StatusOr<std::string> MetadataAsJson(const Repository& repository, const std::string& name,
                                           const std::string& version) {
  return Ask<inference::ModelMetadataResponse>(DescribeMetadata, repository, name, version);
}

absl::StatusOr<std::string> ConfigAsJson(const Repository& repository, const std::string& name,
                                         const std::string& version) {
  return Ask<inference::ModelConfig>(DescribeConfig, repository, name, version);
}

absl::StatusOr<std::string> StatisticsAsJson(const Repository& repository, const std::string& name,
                                             const std::string& version) {
  return Ask<inference::ModelStatisticsResponse>(DescribeStatistics, repository, name, version);
}

}  // namespace lengthwise
