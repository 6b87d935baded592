// The keys of model.yaml for what is done around the module: source, text, image, audio, and what
// an output means.
#ifndef LENGTHWISE_CONFIG_DESCRIPTION_YAML_H_
#define LENGTHWISE_CONFIG_DESCRIPTION_YAML_H_

#include <filesystem>

#include "absl/status/statusor.h"

#include "config/yaml_field.h"
#include "core/annotation/signature.h"
#include "core/tasks/description.h"

namespace lengthwise {

// `signature` must be that of ReadAnnotation(root).
absl::StatusOr<Description> ReadDescription(const Field& root, const Signature& signature,
                                            const std::filesystem::path& folder);

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_DESCRIPTION_YAML_H_
