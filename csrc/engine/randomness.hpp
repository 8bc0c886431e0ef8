// Scalar random draws. Everything follows from the seed and from counters, never from a state.
#pragma once

#include <cmath>
#include <numbers>
#include <utility>

#include "engine/data.hpp"

namespace pympl {

// The independent uses of one seed.
enum class Stream : std::uint8_t { order, steps };

inline std::uint64_t stream_key(std::uint64_t seed, Stream stream, Index counter) {
    return derive_key(
        derive_key(derive_key(0, static_cast<Index>(seed)), static_cast<Index>(stream)), counter);
}

class Draws {
  public:
    explicit Draws(std::uint64_t key) : key_(key) {}

    Index below(Index count) {
        return static_cast<Index>(
            static_cast<__uint128_t>(next()) * static_cast<std::uint64_t>(count) >> 64U);
    }

    double beta(double alpha) {
        const double log_odds = log_gamma(alpha);
        return 1 / (1 + std::exp(log_gamma(alpha) - log_odds));
    }

  private:
    std::uint64_t next() { return derive_key(key_, counter_++); }
    double uniform() { return (static_cast<double>(next() >> 11U) + 0.5) * 0x1p-53; }

    // Marsaglia and Tsang's method for shape + 1, scaled down. In logarithms, as small shapes
    // underflow.
    double log_gamma(double shape) {
        const double d = shape + 2.0 / 3;
        while (true) {
            const double radius = std::sqrt(-2 * std::log(uniform()));
            const double normal = radius * std::cos(2 * std::numbers::pi * uniform());
            const double root = 1 + normal / std::sqrt(9 * d);
            const double v = root * root * root;
            if (v > 0 && std::log(uniform()) < normal * normal / 2 + d * (1 - v + std::log(v))) {
                return std::log(d * v) + std::log(uniform()) / shape;
            }
        }
    }

    std::uint64_t key_;
    Index counter_ = 0;
};

// Fisher and Yates, inside out. Calls poll() now and then.
template <class Poll>
void shuffle_into(Index* order, const Selection& rows, std::uint64_t seed, Index epoch,
                  const Poll& poll) {
    Draws draws(stream_key(seed, Stream::order, epoch));
    for (Index i = 0; i < rows.count; ++i) {
        order[i] = rows[i];
        std::swap(order[i], order[draws.below(i + 1)]);
        if (i % (1 << 20) == (1 << 20) - 1) poll();
    }
}

}  // namespace pympl
