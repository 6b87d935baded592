// The keys of model.yaml that make up the annotation: inputs, outputs, lengths and layout.
#ifndef LENGTHWISE_CONFIG_ANNOTATION_YAML_H_
#define LENGTHWISE_CONFIG_ANNOTATION_YAML_H_

#include "absl/status/statusor.h"

#include "config/yaml_field.h"
#include "lengthwise/annotation.h"

namespace lengthwise {

absl::StatusOr<Annotation> ReadAnnotation(const Field& root);

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_ANNOTATION_YAML_H_
