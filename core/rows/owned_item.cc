#include "core/rows/owned_item.h"

#include "absl/status/status_macros.h"

namespace lengthwise {

std::vector<SentTensor> AsSent(const NamedTensors& tensors) {
  std::vector<SentTensor> sent;
  sent.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    sent.push_back(
        {.name = name, .dtype = tensor.dtype, .dims = tensor.dims, .bytes = tensor.bytes});
  }
  return sent;
}

int64_t BytesOf(const NamedTensors& tensors) {
  int64_t total = 0;
  for (const NamedTensor& named : tensors) total += std::ssize(named.tensor.bytes);
  return total;
}

absl::StatusOr<OwnedItem> OwnedItem::Create(const Signature& signature, NamedTensors tensors) {
  OwnedItem item(signature, std::move(tensors));
  ABSL_RETURN_IF_ERROR(item.items_.Add(AsSent(item.tensors_)));
  return item;
}

}  // namespace lengthwise
