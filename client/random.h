// Seeded random numbers that are the same with every standard library. The standard fixes what its
// engines give, but not what its distributions do.
#ifndef LENGTHWISE_CLIENT_RANDOM_H_
#define LENGTHWISE_CLIENT_RANDOM_H_

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>

namespace lengthwise::client {

class Random {
 public:
  // Each purpose draws its own sequence, so one seed gives the same lengths whatever fills them.
  enum class Purpose : uint8_t { kLengths, kValues, kArrivals };

  Random(uint64_t seed, Purpose purpose) : engine_(seed * 4 + static_cast<uint64_t>(purpose)) {}

  // From 0 to `most`, inclusive.
  uint64_t UpTo(uint64_t most) {
    return most == std::numeric_limits<uint64_t>::max() ? engine_() : engine_() % (most + 1);
  }

  // In [0, 1).
  double Fraction() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  // With mean 1.
  double Exponential() { return -std::log1p(-Fraction()); }

  // With mean 0 and deviation 1, by the Box-Muller transform.
  double Normal() {
    const double radius = std::sqrt(2 * Exponential());
    return radius * std::cos(2 * std::numbers::pi * Fraction());
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace lengthwise::client

#endif  // LENGTHWISE_CLIENT_RANDOM_H_
