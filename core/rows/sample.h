// Made-up inputs, for trying a model before real ones come.
#ifndef LENGTHWISE_CORE_ROWS_SAMPLE_H_
#define LENGTHWISE_CORE_ROWS_SAMPLE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/annotation/signature.h"
#include "core/rows/request.h"

namespace lengthwise {

struct NamedTensor {
  std::string name;  // The wire name.
  HostTensor tensor;
};

// A request together with the tensors that it borrows.
class OwnedRequest {
 public:
  static absl::StatusOr<OwnedRequest> Create(const Signature& signature,
                                             std::vector<NamedTensor> tensors, int64_t max_items);

  const Request& request() const { return *request_; }
  const Row& first_row() const { return request_->rows().front(); }

 private:
  std::vector<NamedTensor> tensors_;
  std::unique_ptr<Request> request_;
};

// Whether the annotation gives every size of every input: it has no `m_x` and no `..`.
bool CanSample(const Signature& signature);

// One row of seeded random values in each input's range. Inputs with no batch axis are the same for
// every seed, so any two samples can share a batch. Requires CanSample.
absl::StatusOr<OwnedRequest> Sample(const Signature& signature, const Lengths& lengths,
                                    uint64_t seed);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_SAMPLE_H_
