// The part of layer normalisation that has no parameters.
#pragma once

#include "kernels/elementwise.hpp"

namespace pympl {
namespace {

// The mean of term(column, lanes) along a row.
template <class T, class Term>
PYMPL_INLINE T row_mean(Index columns, Term term) {
    Vec<T> sum{};
    for_each_vector<T>(
        columns, [&](Index j, auto lanes) PYMPL_LAMBDA { sum += lanes.keep(term(j, lanes)); });
    return sum_lanes(sum) / static_cast<T>(columns);
}

template <class T>
void normalize(const Matrix<T>& out, const Matrix<T>& inverse_deviations, const Matrix<T>& in,
               T epsilon) {
    for (Index i = 0; i < in.rows; ++i) {
        const T* x = in.row(i);
        const T mean =
            row_mean<T>(in.columns, [&](Index j, auto lanes) { return lanes.load(x + j); });
        const T variance = row_mean<T>(in.columns, [&](Index j, auto lanes) {
            const Vec<T> centred = lanes.load(x + j) - mean;
            return centred * centred;
        });
        const auto inverse = static_cast<T>(1 / __builtin_sqrt(variance + epsilon));
        *inverse_deviations.row(i) = inverse;
        map(
            out.slice({i, i + 1}), [&](Vec<T> value) { return (value - mean) * inverse; },
            in.slice({i, i + 1}));
    }
}

template <class T>
void normalize_backward(const Matrix<T>& gradient, const Matrix<T>& normalized,
                        const Matrix<T>& inverse_deviations) {
    for (Index i = 0; i < gradient.rows; ++i) {
        const Matrix<T> g = gradient.slice({i, i + 1});
        const Matrix<T> x = normalized.slice({i, i + 1});
        const T mean =
            row_mean<T>(g.columns, [&](Index j, auto lanes) { return lanes.load(g.data + j); });
        const T along = row_mean<T>(g.columns, [&](Index j, auto lanes) {
            return lanes.load(g.data + j) * lanes.load(x.data + j);
        });
        const T inverse = *inverse_deviations.row(i);
        map(
            g, [&](Vec<T> slope, Vec<T> value) { return (slope - mean - value * along) * inverse; },
            g, x);
    }
}

}  // namespace
}  // namespace pympl
