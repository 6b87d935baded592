// What callers are told about a model.
#ifndef LENGTHWISE_CORE_MODEL_PROPERTIES_H_
#define LENGTHWISE_CORE_MODEL_PROPERTIES_H_

#include <map>
#include <string>

#include "core/model/model.h"

namespace lengthwise {

// What the protocol has no field for. Clients parse some of these, so a new fact gets a new key.
std::map<std::string, std::string> Properties(const Model& model);

inline constexpr int64_t kVaries = -1;

// As callers see them, without the batch axis. Each is a size or kVaries.
Dims InputDims(const Model& model, const Leaf& input);
Dims OutputDims(const Signature& signature, const Leaf& output);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_PROPERTIES_H_
