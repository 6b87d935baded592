#include "core/annotation/matching.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"

#include "core/annotation/signature.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

using Kind = Axis::Kind;

// The data's axes that each of the module's variables stands for.
using Variables = std::map<std::string, Shape>;

absl::Status Bind(const Axis& axis, const Shape& covered, size_t position, Variables& variables) {
  if (axis.kind == Kind::kAny) {
    if (std::ranges::count(covered, Kind::kBatch, &Axis::kind) > 0) {
      return Invalid("%s cannot stand for the batch axis", axis.label);
    }
  } else if (axis.kind != covered[0].kind || axis.size != covered[0].size) {
    return Invalid("axis %d must be %s, got %s", position, axis.label, covered[0].label);
  }
  if (axis.kind == Kind::kBatch || axis.kind == Kind::kFixed) return absl::OkStatus();
  const Shape& bound = variables.try_emplace(axis.label, covered).first->second;
  if (bound == covered) return absl::OkStatus();
  return Invalid("at axis %d, %s stands for %s, but earlier for %s", position, axis.label,
                 FormatShape(covered), FormatShape(bound));
}

absl::Status BindLeaf(const Leaf& leaf, const Shape& data, Variables& variables) {
  const bool has_run = leaf.Has(Kind::kAny);
  const size_t named = leaf.axes.size() - (has_run ? 1 : 0);
  if (has_run ? data.size() < named : data.size() != named) {
    return Invalid("expected %s%d axes, got %d", has_run ? "at least " : "", named, data.size());
  }
  auto next = data.begin();
  for (const LeafAxis& axis : leaf.axes) {
    const auto first =
        std::exchange(next, next + (axis.kind == Kind::kAny ? data.size() - named : 1));
    ABSL_RETURN_IF_ERROR(Bind(axis, Shape(first, next), first - data.begin(), variables));
  }
  return absl::OkStatus();
}

absl::StatusOr<Variables> BindInputs(const Signature& module,
                                     const std::map<std::string, Shape>& data) {
  Variables variables;
  for (const Leaf& leaf : module.inputs) {
    const auto shape = data.find(leaf.spec.name);
    if (leaf.spec.derive != Derive::kNone || (shape == data.end() && !leaf.required())) continue;
    if (shape == data.end()) {
      std::vector<std::string_view> names;
      names.reserve(data.size());
      for (const auto& [name, unused] : data) names.push_back(name);
      return Invalid("%s: the data has no such leaf; %s", leaf.entry.subject,
                     Suggest(leaf.spec.name, names));
    }
    ABSL_RETURN_IF_ERROR(
        About(absl::StrFormat("%s %s does not match the data's %s", leaf.entry.subject,
                              FormatShape({leaf.axes.begin(), leaf.axes.end()}),
                              FormatShape(shape->second)),
              BindLeaf(leaf, shape->second, variables)));
  }
  return variables;
}

void NameNewLabels(const Signature& module, const std::map<std::string, Shape>& data,
                   Variables& variables) {
  std::set<std::string> taken;
  for (const auto& [name, shape] : data) {
    for (const Axis& axis : shape) taken.insert(axis.label);
  }
  for (const std::string& label : module.labels) {
    if (variables.contains(label)) continue;
    variables[label] = *ParseShape(label.starts_with('.') ? label : FreshLabel(label, taken));
  }
}

TensorSpec Substitute(const Leaf& leaf, const Signature& module, const Variables& variables) {
  Shape shape;
  for (const LeafAxis& axis : leaf.axes) {
    const Shape axes = axis.id < 0 ? Shape{axis} : variables.at(axis.label);
    shape.insert(shape.end(), axes.begin(), axes.end());
  }
  TensorSpec spec = leaf.spec;
  spec.shape = FormatShape(shape);
  if (leaf.counts()) spec.of = variables.at(module.labels[leaf.of])[0].label;
  if (leaf.below >= 0) spec.below = variables.at(module.labels[leaf.below])[0].label;
  return spec;
}

std::string Rename(std::string_view formula, const Variables& variables) {
  const auto in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  std::string renamed;
  while (!formula.empty()) {
    const size_t size =
        std::max<size_t>(std::ranges::find_if_not(formula, in_word) - formula.begin(), 1);
    const auto variable = variables.find(CanonicalLabel(formula.substr(0, size)));
    renamed += variable == variables.end() ? formula.substr(0, size) : variable->second[0].label;
    formula.remove_prefix(size);
  }
  return renamed;
}

// Where two variables bind one label, it has to suit both.
absl::Status AddLength(LengthSpec length, std::vector<LengthSpec>& lengths) {
  const auto other = std::ranges::find(lengths, length.name, &LengthSpec::name);
  if (other == lengths.end()) {
    lengths.push_back(std::move(length));
    return absl::OkStatus();
  }
  if (other->side != length.side || other->pad_to != length.pad_to ||
      other->pad_multiple != length.pad_multiple) {
    return Invalid("the module pads two lengths differently, but both stand for %s", length.name);
  }
  other->min = std::max(other->min, length.min);
  if (length.max) other->max = std::min(*length.max, other->max.value_or(*length.max));
  const int64_t step = std::lcm(other->multiple_of, length.multiple_of);
  other->multiple_of = step;
  other->min = (other->min + step - 1) / step * step;
  if (other->max) other->max = *other->max / step * step;
  return absl::OkStatus();
}

}  // namespace

std::string FreshLabel(const std::string& label, std::set<std::string>& taken) {
  std::string fresh = label;
  for (int suffix = 2; !taken.insert(fresh).second; ++suffix)
    fresh = absl::StrCat(label, "_", suffix);
  return fresh;
}

absl::StatusOr<Signature> Specialise(const Signature& module,
                                     const std::map<std::string, Shape>& data) {
  ABSL_ASSIGN_OR_RETURN(Variables variables, BindInputs(module, data));
  NameNewLabels(module, data, variables);
  AnnotationSpec spec{.layout = module.spec.layout};
  for (const Leaf& leaf : module.inputs) spec.inputs.push_back(Substitute(leaf, module, variables));
  for (const Leaf& leaf : module.outputs)
    spec.outputs.push_back(Substitute(leaf, module, variables));
  for (const Length& length : module.lengths) {
    LengthSpec renamed = length.spec;
    renamed.name = variables.at(length.spec.name)[0].label;
    renamed.formula = Rename(length.spec.formula, variables);
    renamed.overflow = Overflow::kReject;
    renamed.keep_ends = std::nullopt;
    renamed.window = std::nullopt;
    ABSL_RETURN_IF_ERROR(AddLength(std::move(renamed), spec.lengths));
  }
  return Signature::Create(std::move(spec));
}

}  // namespace lengthwise
