#include "tests/fuzz/echo_check.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>
#include <vector>

namespace lengthwise::fuzz {
namespace {

using Indices = std::vector<int64_t>;

// Calls `visit(index, element)` on each cell.
template <typename Visit>
void ForEachCell(const View& view, const Visit& visit) {
  Dims index(view.dims.size(), 0);
  for (int64_t left = *CountElements(view.dims); left > 0; --left) {
    visit(index, view.data + std::inner_product(index.begin(), index.end(), view.strides.begin(),
                                                int64_t{0}));
    for (size_t axis = index.size(); axis-- > 0;) {
      if (++index[axis] < view.dims[axis]) break;
      index[axis] = 0;
    }
  }
}

// Where along a length some mask has a one in this row; everywhere if no mask has that length.
Indices Unmasked(const Signature& signature, const Sent& sent, int64_t row, int label) {
  for (size_t i = 0; i < sent.inputs.size(); ++i) {
    if (signature.inputs[i].spec.derive != Derive::kMask || !sent.inputs[i]) continue;
    const auto& [view, form] = *sent.inputs[i];
    const auto axis = std::ranges::find(form, label, [](const Extent& e) { return e.axis->id; });
    if (axis == form.end()) continue;
    std::set<int64_t> ones;
    ForEachCell(view, [&](const Dims& index, const std::byte* element) {
      if (index[0] == row && Load(view.dtype, element) == 1) {
        ones.insert(index[1 + (axis - form.begin())]);
      }
    });
    return {ones.begin(), ones.end()};
  }
  Indices all(sent.bindings.sizes()[label]);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// Whether it had to cut.
bool CutToMax(const LengthSpec& length, Indices& kept) {
  const bool head = length.overflow == Overflow::kKeepHead;
  if ((!head && length.overflow != Overflow::kKeepTail) || std::ssize(kept) <= *length.max) {
    return false;
  }
  const KeepEnds ends = length.keep_ends.value_or(KeepEnds());
  const auto first_lost = kept.begin() + (head ? *length.max - ends.last : ends.first);
  kept.erase(first_lost, first_lost + (std::ssize(kept) - *length.max));
  return true;
}

}  // namespace

std::optional<HostTensor> ExpectedEcho(const Signature& signature, const Sent& sent, size_t input) {
  if (signature.windowed >= 0 && signature.inputs[input].Count(signature.windowed) != 1) {
    return std::nullopt;
  }
  const auto& [view, form] = *sent.inputs[input];
  std::vector<std::vector<Indices>> kept(sent.items);  // By row, then by length.
  Lengths longest(signature.input_length_count, 0);
  bool cut = false;
  for (int64_t row = 0; row < sent.items; ++row) {
    for (int label = 0; label < std::ssize(longest); ++label) {
      Indices& indices = kept[row].emplace_back(Unmasked(signature, sent, row, label));
      cut |= CutToMax(signature.lengths[label].spec, indices);
      longest[label] = std::max(longest[label], std::ssize(indices));
    }
  }

  // Cells stay where they were sent. After a cut they close up instead.
  Dims dims = view.dims;
  for (size_t axis = 0; cut && axis < form.size(); ++axis) {
    if (form[axis].axis->is_length()) dims[axis + 1] = longest[form[axis].axis->id];
  }
  HostTensor echo = MakeHostTensor(view.dtype, dims);
  const MutableView to = MutableViewOf(echo);
  ForEachCell(view, [&](const Dims& index, const std::byte* element) {
    int64_t offset = index[0] * to.strides[0];
    for (size_t axis = 0; axis < form.size(); ++axis) {
      int64_t place = index[axis + 1];
      if (form[axis].axis->is_length()) {
        const Indices& indices = kept[index[0]][form[axis].axis->id];
        const auto found = std::ranges::lower_bound(indices, place);
        if (found == indices.end() || *found != place) return;
        if (cut) place = found - indices.begin();
      }
      offset += place * to.strides[axis + 1];
    }
    std::memcpy(to.data + offset, element, DTypeBytes(view.dtype));
  });
  if (!sent.has_batch_axis) echo.dims.erase(echo.dims.begin());
  return echo;
}

}  // namespace lengthwise::fuzz
