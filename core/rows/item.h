// One item that owns its tensors: a line of a file, or a made-up input.
#ifndef LENGTHWISE_CORE_ROWS_ITEM_H_
#define LENGTHWISE_CORE_ROWS_ITEM_H_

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

using NamedTensors = std::vector<NamedTensor>;

class OwnedItem {
 public:
  // As Request::CreateItem.
  static absl::StatusOr<OwnedItem> Create(const Signature& signature, NamedTensors tensors);

  const Request& request() const { return *request_; }
  const Row& first_row() const { return request_->rows().front(); }
  int64_t bytes() const;

 private:
  NamedTensors tensors_;
  std::unique_ptr<Request> request_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_ITEM_H_
