// Byte-pair encoding: characters are merged in order of rank, and from the left within one rank.
#include <algorithm>
#include <functional>
#include <queue>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/text/tokenizer/subword_model.h"
#include "core/text/unicode.h"

namespace lengthwise::tokenizer {
namespace {

// An element of a linked list. One that has been merged into its neighbour has the size 0.
struct Symbol {
  int32_t id = 0;
  uint32_t size = 0;
  int32_t previous = 0;
  int32_t next = 0;
};
using Symbols = absl::InlinedVector<Symbol, 32>;

// "a b", or ["a", "b"].
std::pair<std::string, std::string> ReadMerge(const Component& merge) {
  const nlohmann::json& pair = merge.json();
  if (pair.is_string()) return absl::StrSplit(merge.String(), absl::MaxSplits(' ', 1));
  if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string()) {
    merge.Fail("expected two spellings");
  }
  return {pair[0], pair[1]};
}

class Bpe final : public SubwordModel {
 public:
  explicit Bpe(const Component& model)
      : prefix_(model.StringOr("continuing_subword_prefix", "")),
        suffix_(model.StringOr("end_of_word_suffix", "")),
        fuse_unknown_(model.Flag("fuse_unk", false)),
        byte_fallback_(model.Flag("byte_fallback", false)),
        ignore_merges_(model.Flag("ignore_merges", false)) {
    if (model.Has("dropout") && model["dropout"].json() != 0) {
      model.Fail("dropout is not supported, since it makes tokens random");
    }
    vocabulary_ = Vocabulary(model["vocab"]);
    if (model.Has("unk_token")) unknown_id_ = vocabulary_.Find(model["unk_token"].String());
    int32_t rank = 0;
    for (const Component& merge : model["merges"].Items()) {
      const auto id_of = [&](const std::string& spelling) {
        const std::optional<int32_t> id = vocabulary_.Find(spelling);
        if (!id) merge.Fail(Quote(spelling) + " is not in the vocabulary");
        return *id;
      };
      const auto [left, right] = ReadMerge(merge);
      const std::string both = left + right.substr(std::min(prefix_.size(), right.size()));
      merges_[{id_of(left), id_of(right)}] = {.rank = rank++, .id = id_of(both)};
    }
  }

  void Tokenize(std::string_view word, OnToken on_token) const override {
    if (const auto id = ignore_merges_ ? vocabulary_.Find(word) : std::nullopt) {
      return on_token(*id, 0, word.size());
    }
    Symbols symbols = Spell(word);
    MergeAll(symbols);
    size_t at = 0;
    for (const Symbol& symbol : symbols) {
      // The bytes of an affix can take the sizes past the word's end.
      const size_t begin = std::min(std::exchange(at, at + symbol.size), word.size() - 1);
      if (symbol.size > 0) on_token(symbol.id, begin, std::min(at, word.size()));
    }
  }

  bool MarksSubwords() const override { return !prefix_.empty(); }

 private:
  struct Merge {
    int32_t rank = 0;
    int32_t id = 0;
  };

  // A character that has no id, in a model that has no unknown token, is left out.
  Symbols Spell(std::string_view word) const {
    Symbols symbols;
    const auto add = [&](int32_t id, size_t size) {
      const auto index = static_cast<int32_t>(symbols.size());
      symbols.push_back({id, static_cast<uint32_t>(size), index - 1, index + 1});
    };
    size_t unknown_bytes = 0;
    const auto add_unknown = [&] {
      if (unknown_id_ && unknown_bytes > 0) add(*unknown_id_, std::exchange(unknown_bytes, 0));
    };
    std::string affixed;
    for (size_t at = 0; at < word.size();) {
      const size_t begin = at;
      NextChar(word, at);
      std::string_view letter = word.substr(begin, at - begin);
      if (!prefix_.empty() || !suffix_.empty()) {
        affixed = absl::StrCat(begin > 0 ? prefix_ : "", letter, at == word.size() ? suffix_ : "");
        letter = affixed;
      }
      if (const std::optional<int32_t> id = vocabulary_.Find(letter)) {
        add_unknown();
        add(*id, at - begin);
      } else if (const auto bytes =
                     byte_fallback_ ? vocabulary_.ByteIds(letter) : std::vector<int>();
                 !bytes.empty()) {
        for (const int32_t byte : bytes) add(byte, 1);
      } else {
        if (!fuse_unknown_) add_unknown();
        unknown_bytes += at - begin;
      }
    }
    add_unknown();
    return symbols;
  }

  const Merge* MergeAt(const Symbols& symbols, int32_t left) const {
    if (left < 0 || symbols[left].size == 0 || symbols[left].next == std::ssize(symbols)) {
      return nullptr;
    }
    const auto found = merges_.find({symbols[left].id, symbols[symbols[left].next].id});
    return found == merges_.end() ? nullptr : &found->second;
  }

  void MergeAll(Symbols& symbols) const {
    using Candidate = std::pair<int32_t, int32_t>;  // The rank, and the left symbol.
    std::priority_queue<Candidate, absl::InlinedVector<Candidate, 64>, std::greater<>> queue;
    const auto offer = [&](int32_t left) {
      if (const Merge* merge = MergeAt(symbols, left)) queue.emplace(merge->rank, left);
    };
    for (int32_t left = 0; left < std::ssize(symbols); ++left) offer(left);
    while (!queue.empty()) {
      const auto [rank, at] = queue.top();
      queue.pop();
      const Merge* const merge = MergeAt(symbols, at);
      if (merge == nullptr || merge->rank != rank) continue;  // A neighbour has changed since.
      Symbol& left = symbols[at];
      Symbol& right = symbols[left.next];
      left = {merge->id, left.size + std::exchange(right.size, 0), left.previous, right.next};
      if (left.next < std::ssize(symbols)) symbols[left.next].previous = at;
      offer(left.previous);
      offer(at);
    }
  }

  std::string prefix_;
  std::string suffix_;
  bool fuse_unknown_;
  bool byte_fallback_;
  bool ignore_merges_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
};

}  // namespace

std::unique_ptr<SubwordModel> ReadBpe(const Component& model) {
  return std::make_unique<Bpe>(model);
}

}  // namespace lengthwise::tokenizer
