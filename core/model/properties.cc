#include "core/model/properties.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/json/json.h"

namespace lengthwise {
namespace {

using PropertyMap = std::map<std::string, std::string>;

// Clients fetch the properties before their first request, so more labels are only counted.
constexpr size_t kMostLabelsShown = 1000;

// The sizes after the batch axis. A run of any axes shows as one.
Dims ItemDims(const Leaf& leaf) {
  Dims dims;
  for (const LeafAxis& axis : leaf.item_axes) {
    dims.push_back(axis.kind == Axis::Kind::kFixed ? axis.size : kVaries);
  }
  return dims;
}

// Whether callers get `output` once for each window, along an axis after the batch axis.
bool GainsWindowAxis(const Signature& signature, const Leaf& output) {
  return signature.windowed >= 0 && JoinAxis(signature, output) < 0;
}

std::string OutputShape(const Signature& signature, const Leaf& output) {
  Shape shape = output.WireShape();
  if (GainsWindowAxis(signature, output)) {
    shape.insert(shape.begin() + 1, {.kind = Axis::Kind::kLength, .label = "l_windows"});
  }
  return FormatShape(shape);
}

void AddInput(const Signature& signature, const Leaf& input, PropertyMap& properties) {
  const std::string prefix = absl::StrCat("input.", input.spec.wire_name, ".");
  properties[prefix + "shape"] = FormatShape(input.WireShape());
  if (!input.required()) properties[prefix + "optional"] = "true";
  if (!input.spec.range) return;
  Range range = *input.spec.range;
  if (input.below >= 0) {
    const LengthSpec& length = signature.lengths[input.below].spec;
    range.max = std::min<Number>(range.max, *length.max - 1);
    properties[prefix + "below"] = length.name;
  }
  properties[prefix + "range"] =
      absl::StrCat(FormatNumber(range.min), "..", FormatNumber(range.max));
}

void AddLength(const Length& length, PropertyMap& properties) {
  const LengthSpec& spec = length.spec;
  const std::string key = "length." + spec.name;
  properties[key] = absl::StrCat(spec.min, "..", length.LongestAccepted().value_or(*spec.max));
  if (spec.multiple_of > 1) properties[key + ".multiple_of"] = absl::StrCat(spec.multiple_of);
}

void AddDescription(const Description& description, PropertyMap& properties) {
  const auto& [source, text, image, sample_rate, outputs] = description;
  for (const auto& [key, value] : {std::pair("source.name", source.name),
                                   {"source.revision", source.revision},
                                   {"source.task", source.task},
                                   {"source.pooling", source.pooling},
                                   {"text.default_prompt", text.default_prompt}}) {
    if (value) properties[key] = AsUtf8(*value);
  }
  if (source.similarity)
    properties["source.similarity"] = kSimilarityNames[static_cast<size_t>(*source.similarity)];
  if (sample_rate) properties["audio.sample_rate"] = absl::StrCat(*sample_rate);
  if (image) properties["image.resized"] = "true";
  if (text.max_tokens) properties["text.max_tokens"] = absl::StrCat(*text.max_tokens);
  if (text.lower_case) properties["text.lower_case"] = *text.lower_case ? "true" : "false";
  for (const auto& [name, prompt] : text.prompts) {
    properties["text.prompt." + AsUtf8(name)] = AsUtf8(prompt);
  }
  for (const auto& [name, meaning] : outputs) {
    const std::string prefix = absl::StrCat("output.", name, ".");
    if (const size_t count = meaning.labels.size(); count > 0) {
      properties[prefix + "labels"] =
          count <= kMostLabelsShown ? FormatJson(meaning.labels) : absl::StrCat(count);
    }
    if (meaning.activation) {
      properties[prefix + "activation"] =
          kActivationNames[static_cast<size_t>(*meaning.activation)];
    }
  }
}

}  // namespace

// A photo of any size is resized to the module's.
Dims InputDims(const Model& model, const Leaf& input) {
  Dims dims = ItemDims(input);
  if (model.description().image && input.spec.wire_name == kImageInput) dims[0] = dims[1] = kVaries;
  return dims;
}

Dims OutputDims(const Signature& signature, const Leaf& output) {
  Dims dims = ItemDims(output);
  if (GainsWindowAxis(signature, output)) dims.insert(dims.begin(), kVaries);
  return dims;
}

std::map<std::string, std::string> Properties(const Model& model) {
  const Signature& signature = model.signature();
  PropertyMap properties = {
      {"device", model.facts().device},
      {"grouper", std::string(GrouperName(model.batching().grouper))},
      {"mixing", std::string(MixingName(model.facts().mixing))},
      {"layout", signature.spec.layout == Layout::kPadded ? "padded" : "packed"},
      {"check", model.facts().check.Describe()}};
  for (const Leaf& input : signature.inputs) {
    if (input.sendable()) AddInput(signature, input, properties);
  }
  for (const Leaf& output : signature.outputs) {
    properties[absl::StrCat("output.", output.spec.wire_name, ".shape")] =
        OutputShape(signature, output);
  }
  for (const Length& length : signature.input_lengths()) AddLength(length, properties);
  if (const std::string& set = model.facts().instruction_set; !set.empty())
    properties["instruction_set"] = set;
  AddDescription(model.description(), properties);
  properties["max_request_rows"] = absl::StrCat(model.batching().max_request_rows);
  if (model.preprocessor().ok()) properties["takes_text"] = "true";
  return properties;
}

}  // namespace lengthwise
