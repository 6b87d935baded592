#include "core/annotation/signature.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/annotation/checks.h"
#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

absl::StatusOr<std::vector<Leaf>> ParseLeaves(const std::vector<TensorSpec>& specs,
                                              std::string_view role) {
  std::vector<Leaf> leaves;
  for (const TensorSpec& spec : specs) {
    Leaf leaf{.spec = spec,
              .entry = {.path = absl::StrCat(role, "s/", leaves.size()),
                        .subject = absl::StrCat(role, " ", Quote(spec.name))}};
    if (spec.wire_name.empty()) leaf.spec.wire_name = spec.name;
    if (leaf.spec.wire_name != spec.name) {
      absl::StrAppend(&leaf.entry.subject, " (", Quote(spec.wire_name), " to callers)");
    }
    const absl::StatusOr<Shape> shape = ParseShape(spec.shape);
    if (!shape.ok()) return leaf.entry.Blame("shape", shape.status());
    for (const Axis& axis : *shape) leaf.axes.push_back({axis});
    leaves.push_back(std::move(leaf));
  }
  return leaves;
}

// The shape of `offsets` and `batch_sizes` follows from the batch, whatever was written.
bool HasOwnShape(const Leaf& leaf) {
  return leaf.spec.derive == Derive::kOffsets || leaf.spec.derive == Derive::kBatchSizes;
}

void NumberLabels(std::vector<Leaf>& leaves, bool lengths, Signature& signature) {
  for (Leaf& leaf : leaves) {
    if (HasOwnShape(leaf)) continue;
    for (LeafAxis& axis : leaf.axes) {
      const bool labelled = axis.kind != Axis::Kind::kBatch && axis.kind != Axis::Kind::kFixed;
      if (!labelled || axis.is_length() != lengths) continue;
      if (signature.FindLabel(axis.label) < 0) signature.labels.push_back(axis.label);
      axis.id = signature.FindLabel(axis.label);
    }
  }
}

// Numbers the labels in the order that Signature::labels promises.
void NumberLabels(Signature& signature) {
  NumberLabels(signature.inputs, /*lengths=*/true, signature);
  signature.input_length_count = signature.labels.size();
  // In the order listed, so that a formula may build on an earlier one that no output has.
  for (const LengthSpec& length : signature.spec.lengths) {
    const std::string label = CanonicalLabel(length.name);
    if (!length.formula.empty() && label.starts_with("l_") && signature.FindLabel(label) < 0) {
      signature.labels.push_back(label);
    }
  }
  NumberLabels(signature.outputs, /*lengths=*/true, signature);
  for (const std::string& label : signature.labels) {
    signature.lengths.push_back({.spec = {.name = label},
                                 .entry = {.path = absl::StrCat("lengths/", label),
                                           .subject = absl::StrCat("length ", label)}});
  }
  NumberLabels(signature.inputs, /*lengths=*/false, signature);
  NumberLabels(signature.outputs, /*lengths=*/false, signature);
}

absl::Status AttachLengthSpecs(Signature& signature) {
  std::set<int> seen;
  for (const LengthSpec& spec : signature.spec.lengths) {
    const std::string label = CanonicalLabel(spec.name);
    const SpecEntry entry{.path = "lengths", .subject = "lengths"};
    const int id = signature.FindLabel(label);
    if (id < 0 || std::cmp_greater_equal(id, signature.lengths.size())) {
      const std::vector<std::string_view> known(
          signature.labels.begin(), signature.labels.begin() + std::ssize(signature.lengths));
      return entry.Fault(spec.name, "no shape has the length %s; %s", Quote(spec.name),
                         Suggest(label, known));
    }
    if (!seen.insert(id).second) return entry.Fault(spec.name, "%s is listed twice", label);
    Length& length = signature.lengths[id];
    length.spec = spec;
    length.spec.name = label;
    length.entry.path = absl::StrCat("lengths/", spec.name);
    if (!spec.max) length.spec.max = spec.pad_to;
    if (spec.min == 1) length.spec.min = spec.multiple_of;
    if (spec.overflow == Overflow::kWindows && signature.windowed < 0) signature.windowed = id;
  }
  return absl::OkStatus();
}

absl::Status ResolveFormula(int id, Signature& signature) {
  std::vector<std::string> usable(signature.labels.size());
  for (int earlier = 0; earlier < id; ++earlier) {
    if (signature.lengths[earlier].from_output < 0) usable[earlier] = signature.labels[earlier];
  }
  for (const Leaf& input : signature.inputs) {
    for (const LeafAxis& axis : input.item_axes) {
      if (axis.kind == Axis::Kind::kModel) usable[axis.id] = axis.label;
    }
  }
  Length& length = signature.lengths[id];
  absl::StatusOr<Formula> formula = Formula::Parse(length.spec.formula, usable);
  if (!formula.ok()) return length.entry.Blame("formula", About("formula", formula.status()));

  std::set<Side> sides;
  for (const int source : formula->Labels()) {
    if (source < id) sides.insert(signature.lengths[source].spec.side);
  }
  if (length.spec.side == Side::kPre) sides.insert(Side::kPre);
  if (sides.size() > 1) {
    return length.entry.Fault("formula",
                              "a formula's length is padded on the side of its "
                              "sources, so give them all the same side");
  }
  if (!sides.empty()) length.spec.side = *sides.begin();
  length.formula = *std::move(formula);
  return absl::OkStatus();
}

absl::Status ResolveFromOutput(Length& length, const std::vector<Leaf>& outputs) {
  std::vector<std::string_view> names;
  for (const Leaf& output : outputs) {
    if (output.spec.name != length.spec.from_output) {
      names.push_back(output.spec.name);
      continue;
    }
    if (!IsInteger(output.spec.dtype) || !output.item_axes.empty()) {
      return length.entry.Fault("from_output", "%s must be integers of shape (b), not %s %s",
                                output.entry.subject, DTypeName(output.spec.dtype),
                                FormatShape(output.WireShape()));
    }
    length.from_output = static_cast<int>(names.size());
    return absl::OkStatus();
  }
  return length.entry.Fault("from_output", "there is no output %s; %s",
                            Quote(length.spec.from_output),
                            Suggest(length.spec.from_output, names));
}

absl::Status ResolveNewLengths(Signature& signature) {
  for (size_t id = signature.input_length_count; id < signature.lengths.size(); ++id) {
    Length& length = signature.lengths[id];
    if (length.spec.formula.empty() == length.spec.from_output.empty()) {
      return length.entry.Fault("formula",
                                "no input has this length, so it needs exactly one of "
                                "formula and from_output under lengths");
    }
    ABSL_RETURN_IF_ERROR(length.spec.formula.empty()
                             ? ResolveFromOutput(length, signature.outputs)
                             : ResolveFormula(static_cast<int>(id), signature));
  }
  return absl::OkStatus();
}

absl::Status ResolveBelow(Leaf& leaf, const Signature& signature) {
  if (leaf.spec.below.empty()) return absl::OkStatus();
  const std::span<const std::string> names = signature.input_length_names();
  leaf.below = signature.FindLabel(CanonicalLabel(leaf.spec.below));
  if (leaf.below >= 0 && leaf.below < std::ssize(names)) return absl::OkStatus();
  const std::vector<std::string_view> known(names.begin(), names.end());
  return leaf.entry.Fault("range", "range ends at %s, but no input has that length; %s",
                          Quote(leaf.spec.below),
                          known.empty() ? "write a number" : Suggest(leaf.spec.below, known));
}

absl::Status FinishLeaf(Leaf& leaf, const Signature& signature) {
  ABSL_RETURN_IF_ERROR(ResolveBelow(leaf, signature));
  const Derive derive = leaf.spec.derive;
  if (HasOwnShape(leaf) || derive == Derive::kLengths || derive == Derive::kShared) {
    const std::span<const std::string> names = signature.input_length_names();
    // With one length there is nothing else that it could count.
    const bool implied = leaf.spec.of.empty() && names.size() == 1;
    leaf.of = implied ? 0 : signature.FindLabel(CanonicalLabel(leaf.spec.of));
    if (leaf.of < 0 || leaf.of >= std::ssize(names)) {
      const std::vector<std::string_view> known(names.begin(), names.end());
      return leaf.entry.Fault("of", "`of` must name the input length to count, got %s; %s",
                              Quote(leaf.spec.of), Suggest(leaf.spec.of, known));
    }
    const bool fits = leaf.axes.empty() || (leaf.axes.size() == 1 &&
                                            (HasOwnShape(leaf) || leaf.Has(Axis::Kind::kBatch)));
    if (!fits) return leaf.entry.Fault("shape", "is one list of counts; leave out its shape");
    leaf.axes = {{Axis{.kind = Axis::Kind::kBatch, .label = "b"}}};
  }
  for (const LeafAxis& axis : leaf.axes) {
    if (axis.kind != Axis::Kind::kBatch) leaf.item_axes.push_back(axis);
  }
  if (leaf.spec.default_value && Holds(leaf.spec.dtype, *leaf.spec.default_value)) {
    Store(leaf.spec.dtype, *leaf.spec.default_value, leaf.default_bytes.data());
  }
  return absl::OkStatus();
}

}  // namespace

bool Leaf::Has(Axis::Kind kind) const {
  return std::ranges::find(axes, kind, &Axis::kind) != axes.end();
}

int Leaf::Count(int label) const {
  return static_cast<int>(std::ranges::count(axes, label, &LeafAxis::id));
}

Shape Leaf::WireShape() const {
  Shape shape(axes.begin(), axes.end());
  std::ranges::stable_partition(shape,
                                [](const Axis& axis) { return axis.kind == Axis::Kind::kBatch; });
  return shape;
}

std::optional<int64_t> Length::LongestAccepted() const {
  if (spec.overflow == Overflow::kWindows) return RoundDown(spec.window->max_total);
  return spec.overflow == Overflow::kReject ? spec.max : std::nullopt;
}

absl::StatusOr<Signature> Signature::Create(AnnotationSpec spec) {
  Signature signature{.spec = std::move(spec)};
  ABSL_ASSIGN_OR_RETURN(signature.inputs, ParseLeaves(signature.spec.inputs, "input"));
  ABSL_ASSIGN_OR_RETURN(signature.outputs, ParseLeaves(signature.spec.outputs, "output"));
  NumberLabels(signature);
  for (Leaf& leaf : signature.inputs) ABSL_RETURN_IF_ERROR(FinishLeaf(leaf, signature));
  for (Leaf& leaf : signature.outputs) ABSL_RETURN_IF_ERROR(FinishLeaf(leaf, signature));
  ABSL_RETURN_IF_ERROR(AttachLengthSpecs(signature));
  ABSL_RETURN_IF_ERROR(CheckLeaves(signature));
  ABSL_RETURN_IF_ERROR(ResolveNewLengths(signature));
  ABSL_RETURN_IF_ERROR(CheckLengths(signature));
  return signature;
}

int Signature::FindLabel(std::string_view label) const {
  const auto found = std::ranges::find(labels, label);
  return found == labels.end() ? -1 : static_cast<int>(found - labels.begin());
}

absl::Status Signature::EvaluateFormulas(std::span<int64_t> sizes) const {
  for (size_t id = input_length_count; id < lengths.size(); ++id) {
    if (!lengths[id].formula) continue;
    const absl::StatusOr<int64_t> size = lengths[id].formula->Evaluate(sizes);
    if (!size.ok() || *size < 0) {
      return Invalid("the formula %s = %s %s", labels[id], Quote(lengths[id].spec.formula),
                     size.ok() ? absl::StrCat("gives ", *size) : size.status().message());
    }
    sizes[id] = *size;
  }
  return absl::OkStatus();
}

absl::StatusOr<Annotation> Annotation::Create(AnnotationSpec spec) {
  const SpecEntry entry{.path = "", .subject = "the annotation"};
  if (spec.outputs.empty()) return entry.Fault("outputs", "needs at least one output");
  ABSL_ASSIGN_OR_RETURN(Signature signature, Signature::Create(std::move(spec)));
  return Annotation(std::make_shared<const Signature>(std::move(signature)));
}

Annotation::Annotation(std::shared_ptr<const Signature> signature)
    : signature_(std::move(signature)) {}

const AnnotationSpec& Annotation::spec() const { return signature_->spec; }

}  // namespace lengthwise
