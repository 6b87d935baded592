// What the protocol has no field for, as the properties of a model's metadata.
#ifndef LENGTHWISE_SERVER_GRPC_PROPERTIES_H_
#define LENGTHWISE_SERVER_GRPC_PROPERTIES_H_

#include <map>
#include <string>

#include "core/model/model.h"

namespace lengthwise {

// Clients parse some of these, so a new fact gets a new key.
std::map<std::string, std::string> Properties(const Model& model);

// Whether callers get `output` once for each window, along an axis after the batch axis.
bool GainsWindowAxis(const Signature& signature, const Leaf& output);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_GRPC_PROPERTIES_H_
