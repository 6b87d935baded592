// A request with more rows than its model takes at once, as parts that are sent one after another.
#ifndef LENGTHWISE_CLIENT_SPLIT_H_
#define LENGTHWISE_CLIENT_SPLIT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "lengthwise/client.h"
#include "proto/inference.pb.h"

namespace lengthwise::client {

//   100 rows, of which it takes 64  ->  rows 0 to 63, rows 64 to 99  ->  one reply of 100
class Split {
 public:
  // Whether too many rows could be the reason for `refusal`. Only the model's metadata tells.
  static bool MightHelp(const inference::ModelInferRequest& request, const absl::Status& refusal);

  // For a request that EncodeRequest made. Nothing if it is within the limit, or none is stated.
  static std::optional<Split> Plan(inference::ModelInferRequest whole,
                                   const inference::ModelMetadataResponse& model);

  bool done() const { return first_ >= rows_; }

  inference::ModelInferRequest NextPart() const;

  // It starts again from the first part if another model has answered this one, and fails if that
  // keeps happening.
  absl::Status Add(InferReply reply);

  // The error of that part, whose message counts rows from its own first.
  absl::Status Blame(const absl::Status& failure) const;

  // Once it is done. As the server does, it pads shorter outputs with zeros.
  absl::StatusOr<InferReply> Join() &&;

 private:
  Split() = default;

  int64_t NextCount() const;
  void Restart();

  inference::ModelInferRequest whole_;
  std::vector<bool> batched_;  // By input.
  int64_t rows_ = 0;
  int64_t most_rows_ = 0;
  int64_t first_ = 0;
  int models_changed_ = 0;
  std::vector<InferReply> replies_;
};

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_SPLIT_H_
