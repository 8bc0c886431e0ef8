// Dropout and noise. Bits are a hash of key, row and column, whatever the vector width.
#pragma once

#include "kernels/activations.hpp"

namespace pympl {
namespace {

template <class T>
using Draws = typename VectorOf<std::uint32_t, kLanes<T>>::Type;

// 24 uniform bits for each lane, as a whole number in T.
template <class T>
PYMPL_INLINE Vec<T> draw(std::uint64_t row_key, Index column) {
    Draws<T> x = lane_numbers<Draws<T>>() + static_cast<std::uint32_t>(column + row_key);
    x = (x ^ (x >> 16U)) * 0x7feb352dU;
    x ^= static_cast<std::uint32_t>(row_key >> 32U);
    x = (x ^ (x >> 15U)) * 0x846ca68bU;
    x = (x ^ (x >> 16U)) * 0x9e3779b1U;
    using Signed = typename VectorOf<std::int32_t, kLanes<T>>::Type;
    return __builtin_convertvector(__builtin_bit_cast(Signed, x >> 8U), Vec<T>);
}

constexpr double kDrawRange = 1U << 24U;

template <class T>
void dropout(const Matrix<T>& values, const Matrix<T>& slopes, bool chain, double probability,
             RandomPlace place) {
    const auto threshold = static_cast<T>(static_cast<Index>(probability * kDrawRange));
    const Vec<T> kept = splat<T>(probability < 1 ? 1 / (1 - probability) : 0);
    for (Index i = 0; i < values.rows; ++i) {
        const std::uint64_t key = derive_key(place.key, place.row + i);
        apply_pointwise(values.slice({i, i + 1}), slopes.slice({i, i + 1}), chain,
                        [&](Vec<T> x, Index, Index j) PYMPL_LAMBDA {
                            const Vec<T> factor =
                                draw<T>(key, place.column + j) < threshold ? Vec<T>{} : kept;
                            return Point<T>{x * factor, factor};
                        });
    }
}

// Box and Muller's transform. Its cosine serves the first half of a row and its sine the second.
template <class T>
void add_noise(const Matrix<T>& values, T deviation, RandomPlace place) {
    constexpr auto kUnit = static_cast<T>(1 / kDrawRange);
    const Index half = ceil_div(values.columns, 2);
    for (Index i = 0; i < values.rows; ++i) {
        const std::uint64_t key = derive_key(place.key, place.row + i);
        T* row = values.row(i);
        for_each_vector<T>(half, [&](Index j, auto lanes) PYMPL_LAMBDA {
            const Vec<T> radius = deviation * sqrt(T{-2} * log((draw<T>(key, j) + T{1}) * kUnit));
            const auto angle = sincos_of_turns(draw<T>(key, half + j) * kUnit);
            lanes.store(row + j, fma(radius, angle.cosine, lanes.load(row + j)));
            const FirstLanes<T> rest{least(kLanes<T>, values.columns - half - j)};
            rest.store(row + half + j, fma(radius, angle.sine, rest.load(row + half + j)));
        });
    }
}

}  // namespace
}  // namespace pympl
