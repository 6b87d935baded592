#include "core/rows/item.h"

#include <utility>

#include "absl/status/status_macros.h"

namespace lengthwise {

absl::StatusOr<OwnedItem> OwnedItem::Create(const Signature& signature, NamedTensors tensors) {
  OwnedItem item;
  item.tensors_ = std::move(tensors);
  std::vector<SentTensor> sent;
  sent.reserve(item.tensors_.size());
  for (const auto& [name, tensor] : item.tensors_) {
    sent.push_back(
        {.name = name, .dtype = tensor.dtype, .dims = tensor.dims, .bytes = tensor.bytes});
  }
  ABSL_ASSIGN_OR_RETURN(item.request_, Request::CreateItem(signature, sent));
  return item;
}

int64_t OwnedItem::bytes() const {
  int64_t total = 0;
  for (const NamedTensor& named : tensors_) total += std::ssize(named.tensor.bytes);
  return total;
}

}  // namespace lengthwise
