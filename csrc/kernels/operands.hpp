// Brings blocks of a product's operands into the form that the tiles read.
#pragma once

#include "kernels/kernels.hpp"
#include "kernels/transpose.hpp"

namespace pympl {
namespace {

template <class T>
PYMPL_INLINE Matrix<T> padded_matrix(T* memory, Index rows, Index columns) {
    return {memory, rows, columns, ceil_div(columns, kLanes<T>) * kLanes<T>};
}

// Whole rows of a, in their stored orientation.
template <class T>
PYMPL_INLINE Matrix<T> left_operand(PlainArithmetic<T> /*arithmetic*/, const Matrix<T>& a,
                                    bool /*transposed*/, Scratch<T>& /*scratch*/) {
    return a;
}

// A block of b as (k, n). Weights are kept in one orientation: turning a block while it enters the
// first-level cache costs less than keeping a second copy up to date.
template <class T>
PYMPL_INLINE Matrix<T> right_operand(PlainArithmetic<T> /*arithmetic*/, const Matrix<T>& b,
                                     bool transposed, Scratch<T>& scratch) {
    if (!transposed) return b;
    const Matrix<T> panel = padded_matrix(scratch.panel, b.columns, b.rows);
    transpose(panel, b);
    return panel;
}

#if defined(__AVX512BF16__)
// Rounds to bfloat16 and pairs neighbours along k, which runs down the matrix or else across it.
inline Matrix<float> pair_up(float* memory, const Matrix<float> in, bool down) {
    constexpr Index kWidth = kLanes<float>;
    if (down) {
        const Matrix<float> out = padded_matrix(memory, ceil_div(in.rows, 2), in.columns);
        for_each_vector(out, [&](Index i, Index j, auto lanes) PYMPL_LAMBDA {
            const Vec<float> lower =
                2 * i + 1 < in.rows ? lanes.load(in.row(2 * i + 1) + j) : Vec<float>{};
            store(out.row(i) + j, PairArithmetic::pair_rows(lanes.load(in.row(2 * i) + j), lower));
        });
        return out;
    }
    const Matrix<float> out = padded_matrix(memory, in.rows, ceil_div(in.columns, 2));
    for (Index i = 0; i < in.rows; ++i) {
        for (Index j = 0; j < in.columns; j += 2 * kWidth) {
            const FirstLanes<float> low{least(kWidth, in.columns - j)};
            const FirstLanes<float> high{least(kWidth, in.columns - j - low.count)};
            store(out.row(i) + j / 2,
                  PairArithmetic::pair_neighbours(low.load(in.row(i) + j),
                                                  high.load(in.row(i) + j + low.count)));
        }
    }
    return out;
}

PYMPL_INLINE Matrix<float> left_operand(PairArithmetic /*arithmetic*/, const Matrix<float>& a,
                                        bool transposed, Scratch<float>& scratch) {
    return pair_up(scratch.pairs, a, transposed);
}

PYMPL_INLINE Matrix<float> right_operand(PairArithmetic /*arithmetic*/, const Matrix<float>& b,
                                         bool transposed, Scratch<float>& scratch) {
    return right_operand(PlainArithmetic<float>{}, pair_up(scratch.staging, b, !transposed),
                         transposed, scratch);
}
#endif

}  // namespace
}  // namespace pympl
