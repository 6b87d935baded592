// What an exporter learned about a model, beyond its tensors.
#ifndef LENGTHWISE_CORE_TASKS_DESCRIPTION_H_
#define LENGTHWISE_CORE_TASKS_DESCRIPTION_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/media/image.h"
#include "core/tasks/scores.h"
#include "core/text/text_spec.h"

namespace lengthwise {

// The `source` section of model.yaml.
struct SourceSpec {
  std::optional<std::string> name;
  std::optional<std::string> revision;
  std::optional<std::string> task;  // One of lengthwise-export's. It says which routes fit.
  std::optional<std::string> pooling;
  std::optional<Similarity> similarity;  // How its library compares embeddings. Unset: by cosine.
};

struct OutputMeaning {
  std::vector<std::string> labels;       // None, or one for each index of the output's last axis.
  std::optional<Activation> activation;  // What its library applies to get scores.
  std::optional<int64_t> max_active;     // Of a sparse embedding, only so many entries are kept.
};

struct Description {
  SourceSpec source;
  TextSpec text;
  std::optional<ImageSpec> image;
  std::optional<int64_t> sample_rate;            // Of its audio, in hertz.
  std::map<std::string, OutputMeaning> outputs;  // By wire name.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_TASKS_DESCRIPTION_H_
