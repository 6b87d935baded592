// What an exporter learned about a model, beyond its tensors.
#ifndef LENGTHWISE_CORE_MODEL_DESCRIPTION_H_
#define LENGTHWISE_CORE_MODEL_DESCRIPTION_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/text/scores.h"
#include "core/text/text_spec.h"

namespace lengthwise {

// The `source` section of model.yaml.
struct SourceSpec {
  std::optional<std::string> name;
  std::optional<std::string> revision;
  std::optional<std::string> task;  // One of lengthwise-export's. It says which routes fit.
  std::optional<std::string> pooling;
};

struct OutputMeaning {
  std::vector<std::string> labels;       // None, or one for each index of the output's last axis.
  std::optional<Activation> activation;  // What its library applies to get scores.
};

struct Description {
  SourceSpec source;
  TextSpec text;
  std::map<std::string, OutputMeaning> outputs;  // By wire name.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_DESCRIPTION_H_
