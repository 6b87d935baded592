#include "server/grpc/describe.h"

#include <chrono>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/model/properties.h"
#include "server/dispatch/memory_budget.h"

namespace lengthwise {
namespace {

void DescribeTensor(const Leaf& leaf, const Dims& dims,
                    inference::ModelMetadataResponse::TensorMetadata& tensor) {
  tensor.set_name(leaf.spec.wire_name);
  tensor.set_datatype(DTypeWireName(leaf.spec.dtype));
  if (leaf.batched()) tensor.add_shape(kVaries);
  tensor.mutable_shape()->Add(dims.begin(), dims.end());
}

template <typename Message>
void ConfigureTensor(const Leaf& leaf, const Dims& dims, Message& tensor) {
  inference::DataType type = inference::TYPE_INVALID;
  (void)inference::DataType_Parse(absl::StrCat("TYPE_", DTypeWireName(leaf.spec.dtype)), &type);
  tensor.set_name(leaf.spec.wire_name);
  tensor.set_data_type(type);
  tensor.mutable_dims()->Add(dims.begin(), dims.end());
}

void Copy(const TimedCount& from, inference::StatisticDuration& to) {
  to.set_count(from.count);
  to.set_ns(from.nanoseconds);
}

bool IsNamed(const Repository& repository, const Listing& listing, const std::string& name,
             const std::string& version) {
  const auto found = repository.Find(name, version.empty() ? listing.version : version);
  return found.ok() && (*found)->name == listing.name && (*found)->version == listing.version;
}

void AddMetadata(const Model& model, inference::ModelMetadataResponse& metadata) {
  const Signature& signature = model.signature();
  metadata.set_platform(model.facts().platform);
  for (const Leaf& input : signature.inputs) {
    if (input.sendable()) DescribeTensor(input, InputDims(model, input), *metadata.add_inputs());
  }
  for (const Leaf& output : signature.outputs) {
    DescribeTensor(output, OutputDims(signature, output), *metadata.add_outputs());
  }
  for (const auto& [key, value] : Properties(model)) (*metadata.mutable_properties())[key] = value;
  if (model.preprocessor().ok())
    (*metadata.mutable_properties())["max_request_texts"] = absl::StrCat(kTextsInAMessage);
}

void AddConfig(const Model& model, inference::ModelConfig& config) {
  const Signature& signature = model.signature();
  config.set_platform(model.facts().platform);
  config.set_backend("pytorch");
  config.set_max_batch_size(static_cast<int32_t>(model.batching().max_request_rows));
  config.mutable_dynamic_batching()->set_max_queue_delay_microseconds(model.batching().max_wait /
                                                                      std::chrono::microseconds(1));
  for (const Leaf& leaf : signature.inputs) {
    if (!leaf.sendable()) continue;
    inference::ModelInput& input = *config.add_input();
    ConfigureTensor(leaf, InputDims(model, leaf), input);
    input.set_optional(!leaf.required());
    input.set_allow_ragged_batch(leaf.Has(Axis::Kind::kLength));
  }
  for (const Leaf& leaf : signature.outputs) {
    ConfigureTensor(leaf, OutputDims(signature, leaf), *config.add_output());
  }
  // Triton's clients cannot read a model's properties from its metadata.
  for (const auto& [key, value] : Properties(model))
    (*config.mutable_parameters())[key].set_string_value(value);
}

void AddStatistics(const Listing& listing, inference::ModelStatistics& message) {
  const Statistics& statistics = listing.metrics->statistics();
  message.set_name(listing.name);
  message.set_version(listing.version);
  message.set_last_inference(statistics.last_request_epoch_ms);
  message.set_inference_count(statistics.rows);
  message.set_execution_count(statistics.batches);
  inference::InferStatistics& times = *message.mutable_inference_stats();
  Copy(statistics.succeeded, *times.mutable_success());
  Copy(statistics.failed, *times.mutable_fail());
  Copy(statistics.queued, *times.mutable_queue());
  Copy(statistics.computed, *times.mutable_compute_infer());
  // Staging and splitting are timed as part of the batch.
  times.mutable_compute_input()->set_count(times.compute_infer().count());
  times.mutable_compute_output()->set_count(times.compute_infer().count());
}

void AddState(const Listing& listing, inference::RepositoryIndexResponse::ModelIndex& entry) {
  entry.set_name(listing.name);
  entry.set_version(listing.version);
  entry.set_state("UNAVAILABLE");
  entry.set_reason(listing.failure);
  switch (listing.state) {
    case Listing::State::kLoading:
      return entry.set_state("LOADING");
    case Listing::State::kServing:
      return listing.ready() ? entry.set_state("READY")
                             : entry.set_reason("the server is stopping");
    case Listing::State::kFailed:
      return;
    case Listing::State::kUnloading:
      return entry.set_state("UNLOADING");
    case Listing::State::kUnloaded:
      return entry.set_reason("unloaded");
  }
}

}  // namespace

void DescribeServer(const ServiceParts& parts, inference::ServerMetadataResponse& metadata) {
  metadata.set_name("lengthwise");
  metadata.set_version(LENGTHWISE_VERSION);
  for (const char* name : {"binary_tensor_data", "classification", "model_configuration",
                           "parameters", "schedule_policy", "statistics"}) {
    metadata.add_extensions(name);
  }
  if (parts.manager != nullptr) metadata.add_extensions("model_repository");
}

absl::Status DescribeMetadata(const Repository& repository, const std::string& name,
                              const std::string& version,
                              inference::ModelMetadataResponse& metadata) {
  ABSL_ASSIGN_OR_RETURN(const ListingPtr listing, repository.Find(name, version));
  ABSL_ASSIGN_OR_RETURN(const Model* model, listing->model());
  metadata.set_name(name);
  for (const ListingPtr& each : repository.All()) {
    if (IsNamed(repository, *each, name, version) && each->ready())
      metadata.add_versions(each->version);
  }
  AddMetadata(*model, metadata);
  return absl::OkStatus();
}

absl::Status DescribeConfig(const Repository& repository, const std::string& name,
                            const std::string& version, inference::ModelConfig& config) {
  ABSL_ASSIGN_OR_RETURN(const ListingPtr listing, repository.Find(name, version));
  ABSL_ASSIGN_OR_RETURN(const Model* model, listing->model());
  config.set_name(name);
  AddConfig(*model, config);
  return absl::OkStatus();
}

absl::Status DescribeStatistics(const Repository& repository, const std::string& name,
                                const std::string& version,
                                inference::ModelStatisticsResponse& response) {
  if (!name.empty()) ABSL_RETURN_IF_ERROR(repository.Find(name, version).status());
  for (const ListingPtr& listing : repository.All()) {
    if (listing->served != nullptr &&
        (name.empty() || IsNamed(repository, *listing, name, version))) {
      AddStatistics(*listing, *response.add_model_stats());
    }
  }
  return absl::OkStatus();
}

void DescribeRepository(const Repository& repository, bool only_ready,
                        inference::RepositoryIndexResponse& index) {
  for (const ListingPtr& listing : repository.All()) {
    if (listing->ready() || !only_ready) AddState(*listing, *index.add_models());
  }
}

}  // namespace lengthwise
