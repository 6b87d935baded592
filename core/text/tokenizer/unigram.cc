// Unigram: the pieces whose scores have the greatest sum.
#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "nlohmann/json.hpp"

#include "core/text/tokenizer/subword_model.h"
#include "core/text/tokenizer/trie.h"
#include "core/text/unicode.h"

namespace lengthwise::tokenizer {
namespace {

// How far below the rarest piece an unknown character scores.
constexpr double kUnknownPenalty = 10;

class Unigram final : public SubwordModel {
 public:
  explicit Unigram(const Component& model)
      : unknown_(model["unk_id"].Count()), byte_fallback_(model.Flag("byte_fallback", false)) {
    for (const Component& entry : model["vocab"].Items()) {
      const nlohmann::json& pair = entry.json();
      if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_number()) {
        entry.Fail("expected a piece and its score");
      }
      const auto id = static_cast<int32_t>(scores_.size());
      vocabulary_.Add(pair[0], id);
      pieces_.Insert(pair[0].get_ref<const std::string&>(), id);
      scores_.push_back(pair[1]);
    }
    if (unknown_ >= std::ssize(scores_)) model["unk_id"].Fail("is not in the vocabulary");
    unknown_id_ = unknown_;
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  }

  void Tokenize(std::string_view word, OnToken on_token) const override {
    const Lattice best = Viterbi(word);
    absl::InlinedVector<uint32_t, 32> ends;
    for (uint32_t end = word.size(); end > 0; end = best[end].begin) {
      const bool fuses =
          best[end].id == unknown_ && !ends.empty() && best[ends.back()].id == unknown_;
      if (!fuses) ends.push_back(end);
    }
    size_t begin = 0;
    for (const size_t end : ends | std::views::reverse) {
      std::vector<int32_t> bytes;
      std::optional<int32_t> id = best[end].id;
      if (id == unknown_) id = vocabulary_.Find(word.substr(begin, end - begin));
      if (!id && byte_fallback_) bytes = vocabulary_.ByteIds(word.substr(begin, end - begin));
      for (const int32_t byte : bytes) on_token(byte, begin, end);
      if (bytes.empty()) on_token(id.value_or(unknown_), begin, end);
      begin = end;
    }
  }

 private:
  // The last piece of the best way to reach some byte.
  struct Step {
    double score = 0;
    uint32_t begin = 0;
    int32_t id = -1;
  };
  using Lattice = absl::InlinedVector<Step, 64>;

  // The earlier candidate wins a tie.
  Lattice Viterbi(std::string_view word) const {
    Lattice best(word.size() + 1);
    for (size_t next = 0; next < word.size();) {
      const auto begin = static_cast<uint32_t>(next);
      NextChar(word, next);
      const auto offer = [&](size_t end, int32_t id, double score) {
        score += best[begin].score;
        if (best[end].id < 0 || score > best[end].score) best[end] = {score, begin, id};
      };
      bool known = false;
      pieces_.ForEachPrefix(word.substr(begin), [&](Trie::Match piece) {
        offer(begin + piece.size, piece.value, scores_[piece.value]);
        known |= begin + piece.size == next;
      });
      if (!known) offer(next, unknown_, unknown_score_);
    }
    return best;
  }

  int32_t unknown_;
  bool byte_fallback_;
  Trie pieces_;
  std::vector<double> scores_;
  double unknown_score_ = 0;
};

}  // namespace

std::unique_ptr<SubwordModel> ReadUnigram(const Component& model) {
  return std::make_unique<Unigram>(model);
}

}  // namespace lengthwise::tokenizer
