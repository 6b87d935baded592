#include "core/annotation/bindings.h"

#include <algorithm>

#include "absl/status/status_macros.h"

#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise {

Dims DimsOf(const Form& form) {
  Dims dims;
  for (const Extent& extent : form) dims.push_back(extent.size);
  return dims;
}

Bindings::Bindings(const Signature& signature)
    : sizes_(signature.labels.size(), kUnbound), sources_(signature.labels.size(), nullptr) {}

absl::StatusOr<Form> Bindings::Match(const Leaf& leaf, std::span<const LeafAxis> axes,
                                     std::span<const int64_t> dims, int first_axis) {
  // One run takes the axes that are left over: the unbound one, or else the last.
  const LeafAxis* elastic = nullptr;
  for (const LeafAxis& axis : axes) {
    const bool settled = elastic != nullptr && FindRun(elastic->id) == nullptr;
    if (axis.kind == Axis::Kind::kAny && !settled) elastic = &axis;
  }
  const auto width_of = [&](const LeafAxis& axis) {
    return axis.kind == Axis::Kind::kAny ? std::ssize(*FindRun(axis.id)) : 1;
  };
  int64_t spare = std::ssize(dims);
  for (const LeafAxis& axis : axes) spare -= &axis == elastic ? 0 : width_of(axis);
  if (spare < 0 || (spare > 0 && elastic == nullptr)) {
    return Invalid("%s: expected the axes %s, got %d: %s", leaf.entry.subject,
                   FormatShape(Shape(axes.begin(), axes.end())), dims.size(), FormatDims(dims));
  }

  Form form;
  for (const LeafAxis& axis : axes) {
    const int64_t number = first_axis + std::ssize(form);
    const auto covered = dims.subspan(form.size(), &axis == elastic ? spare : width_of(axis));
    for (const int64_t size : covered) form.push_back({.axis = &axis, .size = size});
    if (axis.kind == Axis::Kind::kFixed && covered[0] != axis.size) {
      return Invalid("%s: axis %d must have size %d, got %d", leaf.entry.subject, number, axis.size,
                     covered[0]);
    }
    if (axis.kind == Axis::Kind::kModel) ABSL_RETURN_IF_ERROR(BindSize(leaf, form.back(), number));
    if (axis.kind == Axis::Kind::kAny) ABSL_RETURN_IF_ERROR(BindRun(leaf, axis, covered));
  }
  return form;
}

absl::Status Bindings::BindLengths(const Leaf& leaf, const Form& form, int first_axis) {
  for (int64_t i = 0; i < std::ssize(form); ++i) {
    if (form[i].axis->is_length()) ABSL_RETURN_IF_ERROR(BindSize(leaf, form[i], first_axis + i));
  }
  return absl::OkStatus();
}

Form Bindings::Expand(std::span<const LeafAxis> axes) const {
  Form form;
  for (const LeafAxis& axis : axes) {
    if (axis.kind == Axis::Kind::kAny) {
      for (const int64_t size : *FindRun(axis.id)) form.push_back({.axis = &axis, .size = size});
    } else if (axis.kind == Axis::Kind::kFixed) {
      form.push_back({.axis = &axis, .size = axis.size});
    } else {
      form.push_back({.axis = &axis, .size = axis.id < 0 ? kUnbound : sizes_[axis.id]});
    }
  }
  return form;
}

const Dims* Bindings::FindRun(int label) const {
  const auto found = std::ranges::find(runs_, label, &std::pair<int, Dims>::first);
  return found == runs_.end() ? nullptr : &found->second;
}

absl::Status Bindings::BindSize(const Leaf& leaf, const Extent& extent, int64_t axis_number) {
  const int label = extent.axis->id;
  if (sources_[label] == nullptr) {
    sizes_[label] = extent.size;
    sources_[label] = &leaf;
  }
  if (sizes_[label] == extent.size) return absl::OkStatus();
  return Invalid("%s: axis %d (%s) must have size %d as in %s, got %d", leaf.entry.subject,
                 axis_number, extent.axis->label, sizes_[label], sources_[label]->entry.subject,
                 extent.size);
}

absl::Status Bindings::BindRun(const Leaf& leaf, const LeafAxis& axis,
                               std::span<const int64_t> dims) {
  const Dims* bound = FindRun(axis.id);
  if (bound == nullptr) {
    runs_.emplace_back(axis.id, Dims(dims.begin(), dims.end()));
    sources_[axis.id] = &leaf;
  } else if (!std::ranges::equal(*bound, dims)) {
    return Invalid("%s: the axes %s must be %s as in %s, got %s", leaf.entry.subject, axis.label,
                   FormatDims(*bound), sources_[axis.id]->entry.subject, FormatDims(dims));
  }
  return absl::OkStatus();
}

}  // namespace lengthwise
