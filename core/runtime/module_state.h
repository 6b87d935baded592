// What an AnnotatedModule holds.
#ifndef LENGTHWISE_CORE_RUNTIME_MODULE_STATE_H_
#define LENGTHWISE_CORE_RUNTIME_MODULE_STATE_H_

#include <mutex>
#include <utility>
#include <vector>

#include "core/padding/collation.h"
#include "core/runtime/backend.h"
#include "lengthwise/module.h"

namespace lengthwise {

class AnnotatedModule::State {
 public:
  State(Annotation annotation, Backend backend, std::vector<GapFiller> fillers)
      : annotation_(std::move(annotation)),
        backend_(std::move(backend)),
        fillers_(std::move(fillers)) {}

  const Annotation& annotation() const { return annotation_; }
  const std::vector<GapFiller>& fillers() const { return fillers_; }  // One for each input.

  // Moves `inputs` to the module's device and runs it, with no gradients. Throws.
  Tensors Forward(Tensors inputs) const;

 private:
  Annotation annotation_;
  Backend backend_;
  std::vector<GapFiller> fillers_;
  mutable std::mutex running_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_RUNTIME_MODULE_STATE_H_
