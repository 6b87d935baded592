// A graph's weights as it is loaded. Each is read once, and its users share it.
#ifndef LENGTHWISE_CORE_RUNTIME_GRAPH_WEIGHTS_H_
#define LENGTHWISE_CORE_RUNTIME_GRAPH_WEIGHTS_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "core/runtime/graph/memory.h"

namespace lengthwise::graph {

// The fault of the weights file, and not of the call that asked for a weight.
struct DamagedWeights : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Gives a weight as it is stored: contiguous, on the CPU. May throw DamagedWeights.
using WeightSource = std::function<at::Tensor(const std::string& name)>;

class Weights {
 public:
  Weights(WeightSource source, c10::Device device) : source_(std::move(source)), device_(device) {}

  // For a user that keeps it in another form, and lets go of this one.
  at::Tensor Stored(const std::string& name) const { return source_(name); }

  // On the device, and with a 16-bit type widened to float32 if it `widens`.
  at::Tensor Plain(const std::string& name, bool widens);

  // The form of a weight that `make` gave the first time that `key` was asked for.
  template <typename Form>
  std::shared_ptr<const Form> Shared(const std::string& key, const std::function<Form()>& make) {
    std::shared_ptr<const void>& form = forms_[{typeid(Form).name(), key}];
    if (form == nullptr) form = std::make_shared<const Form>(make());
    return std::static_pointer_cast<const Form>(form);
  }

  WeightArena& arena() { return arena_; }

 private:
  WeightSource source_;
  c10::Device device_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const void>> forms_;
  WeightArena arena_;
};

inline bool IsNarrow(c10::ScalarType type) { return type == c10::kHalf || type == c10::kBFloat16; }

inline at::Tensor Widened(const at::Tensor& tensor) {
  return IsNarrow(tensor.scalar_type()) ? tensor.to(c10::kFloat) : tensor;
}

inline at::Tensor Weights::Plain(const std::string& name, bool widens) {
  return *Shared<at::Tensor>((widens ? "wide " : "stored ") + name, [&] {
    return (widens ? Widened(Stored(name)) : Stored(name)).to(device_);
  });
}

}  // namespace lengthwise::graph

#endif  // LENGTHWISE_CORE_RUNTIME_GRAPH_WEIGHTS_H_
