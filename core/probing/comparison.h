// How far some answers are from the ones that they should equal.
#ifndef LENGTHWISE_CORE_PROBING_COMPARISON_H_
#define LENGTHWISE_CORE_PROBING_COMPARISON_H_

#include <optional>
#include <string>
#include <vector>

#include "core/annotation/signature.h"
#include "core/probing/probe.h"

namespace lengthwise {

// The error to allow a model that computes in `dtype`.
double DefaultTolerance(DType dtype);

struct Difference {
  std::string output;
  double error = 0;
  double allowed = 0;
  std::string where;

  bool acceptable() const { return error <= allowed; }

  // "output 'x' is off by 0.31, where 0.0001 is allowed, on 2 rows of up to l_tok=9"
  std::string Describe() const;
};

// A floating output's error is its worst element's, over the expected output's largest magnitude.
// A new NaN or another shape is an infinite error. An integer output's error is the mean share of
// its elements that differ, since rounding can tip a near-tie; but a row with more wrong than ties
// explain counts alone.
class Comparison {
 public:
  Comparison(const Signature& signature, double tolerance);

  // Both are one row's outputs, and must outlive this. `where` says how `actual` was run.
  void Add(const Answer& expected, const Answer& actual, std::string where);

  // The output that is furthest past, or nearest to, what it is allowed.
  Difference Worst() const;

 private:
  struct Pair {
    const Answer* expected;
    const Answer* actual;
    std::string where;
  };

  Difference OfFloats(size_t output) const;
  Difference OfIntegers(size_t output) const;

  const Signature& signature_;
  double tolerance_;
  std::vector<Pair> pairs_;
};

// Whether one row's integer outputs differ by more than Comparison allows on average, but in so few
// elements that one near-tie could be the cause, and all else agrees.
bool MayBeNearTies(const Signature& signature, double tolerance, const Answer& expected,
                   const Answer& actual);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PROBING_COMPARISON_H_
