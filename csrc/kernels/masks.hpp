// Where a product's left operand is not zero.
#pragma once

#include "kernels/tiles.hpp"

namespace pympl {
namespace {

// For up to 64 neighbouring values.
template <class Arithmetic, class T>
PYMPL_INLINE std::uint64_t nonzeros_along(const T* values, Index count) {
    std::uint64_t mask = 0;
    const auto mark = [&](Index j, auto lanes) PYMPL_LAMBDA {
        mask |= lanes_with_bits<T>(to_bits(lanes.load(values + j)), Arithmetic::kNonzero) << j;
    };
    if (count == kSparseDepth) for_each_vector<T>(kSparseDepth, mark);
    else for_each_vector<T>(count, mark);
    return mask;
}

// The share of non-zeros in a sample spread over the matrix.
template <class Arithmetic, class T>
float sample_density(const Matrix<T>& matrix) {
    constexpr Index kSamples = 8;
    const Index width = least(matrix.columns, kSparseDepth);
    int found = 0;
    for (Index sample = 0; sample < kSamples; ++sample) {
        const T* values = matrix.row(matrix.rows * sample / kSamples) +
                          (matrix.columns - width) * (2 * sample + 1) / (2 * kSamples);
        found += __builtin_popcountll(nonzeros_along<Arithmetic>(values, width));
    }
    return static_cast<float>(found) / static_cast<float>(kSamples * width);
}

// masks[w * a.rows + i] covers a(i, 64 w ...).
template <class Arithmetic, class T>
void mask_rows(std::uint64_t* masks, const Matrix<T> a) {
    for (Index i = 0; i < a.rows; ++i) {
        for (Index k = 0; k < a.columns; k += kSparseDepth) {
            masks[k / kSparseDepth * a.rows + i] =
                nonzeros_along<Arithmetic>(a.row(i) + k, least(kSparseDepth, a.columns - k));
        }
    }
}

// masks[w * a.columns + j] covers a(64 w ..., j).
template <class Arithmetic, class T>
void mask_columns(std::uint64_t* masks, const Matrix<T> a) {
    constexpr Index kHalf = kSparseDepth / 2;
    for (Index top = 0; top < a.rows; top += kSparseDepth, masks += a.columns) {
        for_each_vector<T>(a.columns, [&](Index j, auto lanes) PYMPL_LAMBDA {
            const auto half = [&](Index first) PYMPL_LAMBDA {
                Bits<T> found{};
                Bits<T> bit = Bits<T>{} + 1;
                for (Index i = first; i < least(first + kHalf, a.rows); ++i, bit += bit) {
                    found = (to_bits(lanes.load(a.row(i) + j)) & Arithmetic::kNonzero) != 0
                                ? found | bit
                                : found;
                }
                return found;
            };
            const Bits<T> low = half(top);
            const Bits<T> high = half(top + kHalf);
            for (Index lane = 0; lane < least(kLanes<T>, a.columns - j); ++lane) {
                masks[j + lane] = low[lane] | static_cast<std::uint64_t>(high[lane]) << kHalf;
            }
        });
    }
}

// Lists the rows in twos that have their non-zeros in much the same places; an odd one is its own
// twin. Returns false as soon as it is plain that too few places are shared for that to pay.
inline bool match_twins(std::uint16_t* twins, const std::uint64_t* masks, Index rows, Index words,
                        Index window) {
    constexpr float kBreakEven = 1.32F;  // terms computed for each one needed
    const std::uint64_t* samples[] = {masks + words / 3 * rows, masks + 2 * words / 3 * rows};
    for (Index i = 0; i < rows; ++i) twins[i] = static_cast<std::uint16_t>(i);
    Index needed = 0;
    Index computed = 0;
    for (Index i = 0; i + 1 < rows; i += 2) {
        const Index row = twins[i];
        // The distance in the high bits, and the place in the list in the low ones.
        Index nearest = Index{1} << 32U;
        for (Index j = i + 1; j < least(i + window, rows); ++j) {
            const Index distance = __builtin_popcountll(samples[0][row] ^ samples[0][twins[j]]) +
                                   __builtin_popcountll(samples[1][row] ^ samples[1][twins[j]]);
            nearest = least(nearest, distance << 16U | j);
        }
        const std::uint16_t twin = twins[nearest & 0xffff];
        twins[nearest & 0xffff] = twins[i + 1];
        twins[i + 1] = twin;
        if (i >= 32) continue;
        for (const std::uint64_t* word = masks; word < masks + words * rows; word += rows) {
            needed += __builtin_popcountll(word[row]) + __builtin_popcountll(word[twin]);
            computed += Index{2} * __builtin_popcountll(word[row] | word[twin]);
        }
        if ((i == 30 || i + 3 >= rows) &&
            static_cast<float>(computed) > kBreakEven * static_cast<float>(needed))
            return false;
    }
    if (rows % 2 == 1) twins[rows] = twins[rows - 1];
    return true;
}

}  // namespace
}  // namespace pympl
