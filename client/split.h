// A request that is too large for one message, as parts that are sent one after another.
#ifndef LENGTHWISE_CLIENT_SPLIT_H_
#define LENGTHWISE_CLIENT_SPLIT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "lengthwise/client.h"
#include "proto/inference.pb.h"

namespace lengthwise::client {

//   100 rows, of which 64 fit  ->  rows 0 to 63, rows 64 to 99  ->  one reply of 100
class Split {
 public:
  // Whether it has several rows, and so has been `refused` for its size or is large enough to be.
  // Only the model's metadata tells how it can be cut.
  static bool MightHelp(const inference::ModelInferRequest& request, bool refused);

  // For a request that EncodeRequest made, which it takes. Nothing if it has only one row, or if it
  // is within the server's limit and has not been `refused`.
  static std::optional<Split> Plan(inference::ModelInferRequest& whole,
                                   const inference::ModelMetadataResponse& model, bool refused);

  // After the next part or its reply proved too large. False if it is only one row.
  bool Halve();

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
  std::vector<int64_t> starts_;  // The bytes before each row, and in all.
  int64_t most_bytes_ = 0;
  int64_t first_ = 0;
  int models_changed_ = 0;
  std::vector<InferReply> replies_;
};

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_SPLIT_H_
