#include "core/rows/distinct.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"

namespace lengthwise {
namespace {

// A row shares nothing unless that is at least this part of it. A marker at the start of every row
// would not repay the copying, or the longer batches.
constexpr int64_t kLeastSharedPart = 8;

// The value of an input with no batch axis is in the row's key.
bool IsRowsOwn(const Leaf& leaf) { return leaf.spec.derive == Derive::kNone && leaf.batched(); }

// An input that was left out: its default, at every index.
bool IsUniform(const View& view) {
  return !view.strides.empty() &&
         std::ranges::all_of(view.strides, [](int64_t stride) { return stride == 0; });
}

// Views that are laid out in different ways count as unequal, since their hashes would differ.
bool AreEqual(const View& a, const View& b) {
  if (a.dims != b.dims || a.strides != b.strides) return false;
  if (a.data == b.data) return true;
  if (const int64_t bytes = a.DenseBytes(); bytes >= 0)
    return std::equal(a.data, a.data + bytes, b.data);
  return ToHostTensor(a).bytes == ToHostTensor(b).bytes;
}

struct RowHash {
  size_t operator()(const Row* row) const {
    size_t hash = absl::HashOf(row->lengths, row->key.hash());
    for (size_t input = 0; input < row->inputs.size(); ++input) {
      if (!IsRowsOwn(signature->inputs[input]) || IsUniform(row->inputs[input])) continue;
      ForEachStretch(row->inputs[input], [&](std::span<const std::byte> bytes) {
        hash = absl::HashOf(
            hash, std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
      });
    }
    return hash;
  }

  const Signature* signature;
};

struct RowsEqual {
  bool operator()(const Row* a, const Row* b) const {
    if (a->lengths != b->lengths || a->key != b->key) return false;
    for (size_t input = 0; input < a->inputs.size(); ++input) {
      if (IsRowsOwn(signature->inputs[input]) && !AreEqual(a->inputs[input], b->inputs[input]))
        return false;
    }
    return true;
  }

  const Signature* signature;
};

// A packed row's inputs, laid out so that rows which begin alike have bytes that begin alike.
struct Spelling {
  Spelling(const Signature& signature, const Row& row) : key(row.key) {
    std::vector<const View*> along;
    for (size_t input = 0; input < row.inputs.size(); ++input) {
      const Leaf& leaf = signature.inputs[input];
      if (!IsRowsOwn(leaf)) continue;
      if (leaf.Has(Axis::Kind::kLength)) {
        cell_bytes += CellBytes(*along.emplace_back(&row.inputs[input]));
      } else {
        whole += ToHostTensor(row.inputs[input]).bytes;
      }
    }
    cells.resize(cell_bytes * row.lengths.front());
    int64_t start = 0;
    for (const View* view : along) {
      if (view->Bytes() == 0) continue;
      auto* const first = reinterpret_cast<std::byte*>(cells.data()) + start;
      MutableView to = MutableView::Dense(first, view->dtype, view->dims);
      start += std::exchange(to.strides.front(), cell_bytes);
      Copy(*view, to);
    }
  }

  static int64_t CellBytes(View view) {
    view.dims.front() = 1;
    return view.Bytes();
  }

  int64_t CellsInCommon(const Spelling& other) const {
    if (cell_bytes == 0 || key != other.key || whole != other.whole) return 0;
    return (std::ranges::mismatch(cells, other.cells).in1 - cells.begin()) / cell_bytes;
  }

  BatchKey key;
  std::string whole;  // The inputs that have no length.
  std::string cells;  // The others, cell by cell.
  int64_t cell_bytes = 0;
};

}  // namespace

bool TakesSharedCells(const Signature& signature) {
  return std::ranges::any_of(signature.inputs,
                             [](const Leaf& leaf) { return leaf.spec.derive == Derive::kShared; });
}

DistinctRows::DistinctRows(const Signature& signature, std::span<const Row> rows,
                           bool links_prefixes)
    : given_(rows) {
  absl::flat_hash_map<const Row*, size_t, RowHash, RowsEqual> seen(rows.size(), RowHash{&signature},
                                                                   RowsEqual{&signature});
  std::vector<size_t> firsts;
  places_.reserve(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    const auto [entry, is_new] = seen.try_emplace(&rows[row], firsts.size());
    if (is_new) firsts.push_back(row);
    places_.push_back(entry->second);
  }
  if (links_prefixes) {
    LinkPrefixes(signature, firsts);
  } else if (firsts.size() < rows.size()) {
    own_.reserve(firsts.size());
    for (const size_t row : firsts) own_.push_back(rows[row]);
  }
}

// In sorted order, a row has no more in common with any earlier one than with the last.
void DistinctRows::LinkPrefixes(const Signature& signature, std::span<const size_t> firsts) {
  std::vector<Spelling> spellings;
  spellings.reserve(firsts.size());
  for (const size_t row : firsts) spellings.emplace_back(signature, given_[row]);
  std::vector<size_t> order(firsts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t row) {
    return std::tie(spellings[row].key, spellings[row].whole, spellings[row].cells);
  });
  std::vector<size_t> ranks(order.size());
  own_.reserve(order.size());
  for (size_t rank = 0; rank < order.size(); ++rank) {
    ranks[order[rank]] = rank;
    Row& row = own_.emplace_back(given_[firsts[order[rank]]]);
    if (rank == 0) continue;
    const int64_t shared = spellings[order[rank]].CellsInCommon(spellings[order[rank - 1]]);
    if (shared * kLeastSharedPart < row.lengths.front()) continue;
    row.follows = &own_[rank - 1];
    row.shared = shared;
  }
  for (size_t& place : places_) place = ranks[place];
}

RowOutputs DistinctRows::Spread(const RowOutputs& outputs) const {
  RowOutputs spread(places_.size(), outputs.outputs());
  for (size_t row = 0; row < places_.size(); ++row)
    std::ranges::copy(outputs[places_[row]], spread[row].begin());
  return spread;
}

}  // namespace lengthwise
