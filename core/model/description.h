// What an exporter learned about a model. It is shown to clients, and changes no answer.
#ifndef LENGTHWISE_CORE_MODEL_DESCRIPTION_H_
#define LENGTHWISE_CORE_MODEL_DESCRIPTION_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lengthwise {

// The `source` section of model.yaml.
struct SourceSpec {
  std::optional<std::string> name;
  std::optional<std::string> revision;
  std::optional<std::string> task;
};

// The `text` section of model.yaml.
struct TextSpec {
  std::optional<int64_t> max_tokens;
  std::optional<bool> lower_case;
  std::map<std::string, std::string> prompts;  // By name, with their white space.
  std::optional<std::string> default_prompt;   // One of those names.
};

// What the model's own library applies to an output to get scores.
enum class Activation : uint8_t { kNone, kSigmoid, kSoftmax, kTanh };

// In the order of the enum.
inline constexpr auto kActivationNames =
    std::to_array<std::string_view>({"none", "sigmoid", "softmax", "tanh"});

struct OutputMeaning {
  std::vector<std::string> labels;  // None, or one for each index of the output's last axis.
  std::optional<Activation> activation;
};

struct Description {
  SourceSpec source;
  TextSpec text;
  std::map<std::string, OutputMeaning> outputs;  // By wire name.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_MODEL_DESCRIPTION_H_
