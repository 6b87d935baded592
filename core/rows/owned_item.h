// Items that own their tensors: lines of a file, or made-up inputs.
#ifndef LENGTHWISE_CORE_ROWS_OWNED_ITEM_H_
#define LENGTHWISE_CORE_ROWS_OWNED_ITEM_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

#include "core/rows/items.h"

namespace lengthwise {

struct NamedTensor {
  std::string name;  // The wire name.
  HostTensor tensor;
};

using NamedTensors = std::vector<NamedTensor>;

// The result borrows from `tensors`, which may be moved meanwhile.
std::vector<SentTensor> AsSent(const NamedTensors& tensors);

int64_t BytesOf(const NamedTensors& tensors);

class OwnedItem {
 public:
  // With the errors of Items::Add.
  static absl::StatusOr<OwnedItem> Create(const Signature& signature, NamedTensors tensors);

  const Items& items() const { return items_; }
  const Row& first_row() const { return items_.rows().front(); }
  int64_t bytes() const { return BytesOf(tensors_); }

 private:
  OwnedItem(const Signature& signature, NamedTensors tensors)
      : tensors_(std::move(tensors)), items_(signature) {}

  NamedTensors tensors_;
  Items items_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_OWNED_ITEM_H_
