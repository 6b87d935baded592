// Made-up inputs, for trying a model before real ones come.
#ifndef LENGTHWISE_CORE_PROBING_SAMPLES_H_
#define LENGTHWISE_CORE_PROBING_SAMPLES_H_

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/engine/batch_runner.h"
#include "core/grouping/pricing.h"
#include "core/probing/probe.h"
#include "core/rows/owned_item.h"

namespace lengthwise {

// A source of rows that the model takes: seeded random values if they suit it, or else the examples
// in its folder, cut to length. All its rows can share a batch, and live as long as it does.
class Samples {
 public:
  enum class Source : uint8_t { kRandom, kExamples, kNone };

  // Tries inputs on `runner` until some suit the model. An error if it fails on an example, or at
  // the shortest or the longest lengths. Borrows `signature` and `examples`.
  static absl::StatusOr<Samples> Find(const Signature& signature, const Pricing& pricing,
                                      std::span<const OwnedItem> examples, BatchRunner& runner);

  // With kNone, nothing but `unsuited` may be called.
  Source source() const { return source_; }

  // A row of `lengths`, or as near as an example allows. Other seeds give other values.
  absl::StatusOr<const Row*> Make(const Lengths& lengths, uint64_t seed);

  // `row` with its floating inputs shrunk by `scale`, or as far as their ranges allow. Null if it
  // has no such input of its own.
  const Row* Shrink(const Row& row, double scale);

  // `row`, cut to at most `lengths`.
  const Row* Crop(const Row& row, const Lengths& lengths);

  // For packed rows of one length: `start`, and then the later cells of `rest`.
  const Row* Graft(const Row& start, const Row& rest);

  // Lengths that the model takes, each `share` of the way from the shortest to the longest on a
  // logarithmic scale.
  Lengths Between(double share) const;

  // The examples' own rows that can share a batch with the others.
  const Rows& examples() const { return examples_; }

  // Whether the longest lengths are below `max` because longer ones would slow the start.
  bool cut_short() const { return cut_short_ && unsuited_.empty(); }

  // Why random values were not used; empty if they are.
  const std::string& unsuited() const { return unsuited_; }

 private:
  struct Trial {
    enum Outcome : uint8_t { kSuits, kGivesNan, kFails };

    Outcome outcome = kSuits;
    std::string finding;
  };

  explicit Samples(const Signature& signature) : signature_(&signature) {}

  absl::Status LimitReach(BatchRunner& runner);
  absl::Status TryRandom(BatchRunner& runner);
  absl::StatusOr<Trial> TryAt(const Lengths& lengths, BatchRunner& runner);
  void KeepExamples(std::span<const OwnedItem> examples, BatchKey key);

  const Signature* signature_;
  Source source_ = Source::kRandom;
  Lengths shortest_;
  Lengths longest_;
  bool cut_short_ = false;
  int narrowing_ = 0;  // Which part of each input's range the random values come from.
  std::string unsuited_;
  Rows examples_;
  std::deque<OwnedItem> made_;
  std::deque<Row> altered_;
  std::deque<HostTensor> values_;  // Of those.
};

bool HasNan(const Answer& answer);

// Whether samples have to guess a size, because an input has `m_x` or `..`.
bool HasUnstatedSizes(const Signature& signature);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PROBING_SAMPLES_H_
