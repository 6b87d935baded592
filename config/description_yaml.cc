#include "config/description_yaml.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

template <typename Enum>
auto NamedIn(std::span<const std::string_view> names) {
  return OneOf<Enum>({names.begin(), names.end()});
}

absl::Status ReadSource(const Field& field, SourceSpec& source) {
  ABSL_RETURN_IF_ERROR(field.ExpectKeys({"name", "revision", "task", "pooling", "similarity"}));
  ABSL_RETURN_IF_ERROR(
      field.Read("similarity", NamedIn<Similarity>(kSimilarityNames), source.similarity));
  ABSL_RETURN_IF_ERROR(field.Read("pooling", ParseText, source.pooling));
  ABSL_RETURN_IF_ERROR(field.Read("name", ParseText, source.name));
  ABSL_RETURN_IF_ERROR(field.Read("revision", ParseText, source.revision));
  ABSL_RETURN_IF_ERROR(field.Read("task", ParseText, source.task));
  // So that "Embedding" and "token_embedding" are the tasks that they look like.
  if (source.task)
    source.task =
        absl::StrReplaceAll(absl::AsciiStrToLower(*source.task), {{"_", "-"}, {" ", "-"}});
  return absl::OkStatus();
}

absl::StatusOr<int64_t> ParseCount(std::string_view text) {
  ABSL_ASSIGN_OR_RETURN(const int64_t count, ParseInteger(text));
  if (count >= 1) return count;
  return Invalid("must be at least 1, got %d", count);
}

absl::Status ReadText(const Field& field, const std::filesystem::path& folder, TextSpec& text) {
  ABSL_RETURN_IF_ERROR(
      field.ExpectKeys({"tokenizer", "probes", "unavailable", "max_tokens", "max_query_tokens",
                        "max_document_tokens", "context_first", "truncation_side", "lower_case",
                        "type_ids", "prompts", "default_prompt"}));
  const auto parse_file = [&](std::string_view name) -> absl::StatusOr<std::filesystem::path> {
    ABSL_ASSIGN_OR_RETURN(const std::string file, ParseText(name));
    return folder / file;
  };
  ABSL_RETURN_IF_ERROR(field.Read("tokenizer", parse_file, text.tokenizer));
  ABSL_RETURN_IF_ERROR(field.Read("probes", parse_file, text.probes));
  ABSL_RETURN_IF_ERROR(field.Read("unavailable", ParseText, text.unavailable));
  ABSL_RETURN_IF_ERROR(field.Read("truncation_side", OneOf<TruncationSide>({"right", "left"}),
                                  text.truncation_side));
  ABSL_RETURN_IF_ERROR(field.Read("type_ids", ParseSwitch, text.type_ids));
  ABSL_RETURN_IF_ERROR(field.Read("max_tokens", ParseCount, text.max_tokens));
  ABSL_RETURN_IF_ERROR(field.Read("max_query_tokens", ParseCount, text.max_query_tokens));
  ABSL_RETURN_IF_ERROR(field.Read("max_document_tokens", ParseCount, text.max_document_tokens));
  ABSL_RETURN_IF_ERROR(field.Read("context_first", ParseSwitch, text.context_first));
  ABSL_RETURN_IF_ERROR(field.Read("lower_case", ParseSwitch, text.lower_case));
  std::vector<std::string_view> names;
  if (const Field* prompts = field.Find("prompts")) {
    ABSL_ASSIGN_OR_RETURN(const std::span<const Field> entries, prompts->Entries());
    for (const Field& entry : entries) {
      ABSL_ASSIGN_OR_RETURN(text.prompts[entry.key()], entry.ExactText());
      names.push_back(entry.key());
    }
  }
  const auto parse_name = [&](std::string_view name) -> absl::StatusOr<std::string> {
    if (text.prompts.contains(std::string(name))) return std::string(name);
    return Invalid("%s is not among prompts; %s", Quote(name),
                   names.empty() ? "add it there" : Suggest(name, names));
  };
  return field.Read("default_prompt", parse_name, text.default_prompt);
}

absl::StatusOr<std::vector<std::string>> ReadLabels(const Field& field, const Leaf& output) {
  ABSL_ASSIGN_OR_RETURN(const std::span<const Field> items, field.Items());
  if (output.item_axes.empty() || output.item_axes.back().kind != Axis::Kind::kFixed) {
    return field.Fault(absl::StrCat(output.entry.subject,
                                    ": labels name the indices of a last axis of fixed size, as "
                                    "in (b, 3), but the shape is ",
                                    FormatShape(output.WireShape())));
  }
  if (const int64_t size = output.item_axes.back().size; std::ssize(items) != size) {
    return field.Fault(absl::StrCat(output.entry.subject, ": needs ", size,
                                    " labels, one for each index of its last axis, got ",
                                    items.size()));
  }
  std::vector<std::string> labels;
  for (const Field& item : items) {
    ABSL_ASSIGN_OR_RETURN(labels.emplace_back(), item.ExactText());
  }
  return labels;
}

absl::Status ReadMeaning(const Field& field, const Leaf& output, OutputMeaning& meaning) {
  if (const Field* labels = field.Find("labels")) {
    ABSL_ASSIGN_OR_RETURN(meaning.labels, ReadLabels(*labels, output));
  }
  ABSL_RETURN_IF_ERROR(field.Read("max_active", ParseCount, meaning.max_active));
  return field.Read("activation", NamedIn<Activation>(kActivationNames), meaning.activation);
}

absl::StatusOr<ImageSpec> ReadImage(const Field& field, const Signature& signature) {
  ABSL_RETURN_IF_ERROR(
      field.ExpectKeys({"shortest_edge", "height", "width", "interpolation", "rounds_crop"}));
  ImageSpec image;
  ABSL_RETURN_IF_ERROR(field.Read("shortest_edge", ParseCount, image.shortest_edge));
  ABSL_RETURN_IF_ERROR(field.Read("height", ParseCount, image.size[0]));
  ABSL_RETURN_IF_ERROR(field.Read("width", ParseCount, image.size[1]));
  ABSL_RETURN_IF_ERROR(field.Read("interpolation", NamedIn<Interpolation>(kInterpolationNames),
                                  image.interpolation));
  ABSL_RETURN_IF_ERROR(field.Read("rounds_crop", ParseSwitch, image.rounds_crop));
  const absl::Status fits = CheckImageSpec(image, signature);
  if (!fits.ok()) return field.Fault(fits.message());
  return image;
}

// Left unsaid, `overflow` refuses long ids but lets text be cut as its library cuts it.
bool SpellsOutReject(const Field& root) {
  const Field* const lengths = root.Find("lengths");
  return lengths != nullptr &&
         std::ranges::any_of(
             lengths->Entries().value_or(std::span<const Field>()), [](const Field& length) {
               const Field* const overflow = length.Find("overflow");
               return overflow != nullptr && absl::EqualsIgnoreCase(overflow->text(), "reject");
             });
}

}  // namespace

absl::StatusOr<Description> ReadDescription(const Field& root, const Signature& signature,
                                            const std::filesystem::path& folder) {
  Description description;
  if (const Field* source = root.Find("source")) {
    ABSL_RETURN_IF_ERROR(ReadSource(*source, description.source));
  }
  if (const Field* text = root.Find("text")) {
    ABSL_RETURN_IF_ERROR(ReadText(*text, folder, description.text));
  }
  description.text.refuses_long = SpellsOutReject(root);
  if (const Field* image = root.Find("image")) {
    ABSL_ASSIGN_OR_RETURN(description.image, ReadImage(*image, signature));
  }
  if (const Field* audio = root.Find("audio")) {
    ABSL_RETURN_IF_ERROR(audio->ExpectKeys({"sample_rate"}));
    ABSL_RETURN_IF_ERROR(audio->Read("sample_rate", ParseCount, description.sample_rate));
  }
  ABSL_ASSIGN_OR_RETURN(const std::span<const Field> entries, root.Find("outputs")->Items());
  for (size_t i = 0; i < entries.size(); ++i) {
    const Leaf& output = signature.outputs[i];
    ABSL_RETURN_IF_ERROR(
        ReadMeaning(entries[i], output, description.outputs[output.spec.wire_name]));
  }
  return description;
}

}  // namespace lengthwise
