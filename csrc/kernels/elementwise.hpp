// Arithmetic between matrices of one shape, and sums down their columns.
#pragma once

#include "kernels/kernels.hpp"
#include "kernels/simd.hpp"

namespace pympl {
namespace {

// out = function(inputs...), which may include `out` itself.
template <class T, class Function, class... Inputs>
PYMPL_INLINE void map(Matrix<T> out, Function function, Inputs... inputs) {
    for_each_vector(out, [&](Index i, Index j, auto lanes) PYMPL_LAMBDA {
        lanes.store(out.row(i) + j, function(lanes.load(inputs.row(i) + j)...));
    });
}

template <class T>
void copy(const Matrix<T>& out, const Matrix<T>& in) {
    map(out, [](Vec<T> x) { return x; }, in);
}
template <class T>
void clear(const Matrix<T>& out) {
    map(out, [] { return Vec<T>{}; });
}
template <class T>
void add(const Matrix<T>& out, const Matrix<T>& a, const Matrix<T>& b) {
    map(out, [](Vec<T> x, Vec<T> y) { return x + y; }, a, b);
}
template <class T>
void subtract(const Matrix<T>& out, const Matrix<T>& a, const Matrix<T>& b) {
    map(out, [](Vec<T> x, Vec<T> y) { return x - y; }, a, b);
}
template <class T>
void times(const Matrix<T>& out, const Matrix<T>& a, const Matrix<T>& b) {
    map(out, [](Vec<T> x, Vec<T> y) { return x * y; }, a, b);
}
template <class T>
void divide(const Matrix<T>& out, const Matrix<T>& a, const Matrix<T>& b) {
    map(out, [](Vec<T> x, Vec<T> y) { return x / y; }, a, b);
}
template <class T>
void add_scaled(const Matrix<T>& out, const Matrix<T>& in, T factor) {
    map(out, [factor](Vec<T> x, Vec<T> y) { return fma(splat(factor), y, x); }, out, in);
}
template <class T>
void blend(const Matrix<T>& out, const Matrix<T>& other, T factor) {
    map(out, [factor](Vec<T> x, Vec<T> y) { return fma(splat(factor), y - x, x); }, out, other);
}
template <class T>
void leak(const Matrix<T>& out, const Matrix<T>& a, const Matrix<T>& sign,
          const Matrix<T>& slopes) {
    map(
        out, [](Vec<T> x, Vec<T> z, Vec<T> slope) { return z > 0 ? x : x * slope; }, a, sign,
        slopes);
}

template <class T>
bool all_finite(const Matrix<T>& matrix) {
    Bits<T> faults{};
    for_each_vector(matrix, [&, values = matrix](Index i, Index j, auto lanes) PYMPL_LAMBDA {
        faults |= to_bits(lanes.load(values.row(i) + j) * T{0});
    });
    return lanes_with_bits<T>(faults, kMagnitude<T>) == 0;
}

template <class T, class Term>
PYMPL_INLINE void sum_columns(T* out, Matrix<T> a, Matrix<T> b, bool resume, Term term) {
    // A few rows at a time, so that memory is read along the rows.
    const Index run = a.columns <= kLanes<T> ? a.rows : 8;
    for (Index top = 0; top < a.rows; top += run) {
        const Index bottom = least(top + run, a.rows);
        for_each_vector<T>(a.columns, [&](Index j, auto lanes) PYMPL_LAMBDA {
            Vec<T> sum = resume || top > 0 ? lanes.load(out + j) : Vec<T>{};
            for (Index i = top; i < bottom; ++i) {
                sum += term(lanes.load(a.row(i) + j), lanes.load(b.row(i) + j));
            }
            lanes.store(out + j, sum);
        });
    }
}

template <class T>
void sum_rows(T* out, const Matrix<T>& a, const Matrix<T>& /*unused*/, bool resume) {
    sum_columns(out, a, a, resume, [](Vec<T> x, Vec<T>) { return x; });
}
template <class T>
void sum_products(T* out, const Matrix<T>& a, const Matrix<T>& b, bool resume) {
    sum_columns(out, a, b, resume, [](Vec<T> x, Vec<T> y) { return x * y; });
}
template <class T>
void sum_negative_products(T* out, const Matrix<T>& a, const Matrix<T>& b, bool resume) {
    sum_columns(out, a, b, resume, [](Vec<T> x, Vec<T> y) { return x * at_most(y, Vec<T>{}); });
}

template <class T>
Norms norms(const Matrix<T>& matrix) {
    Norms total{0, 0};
    // Short runs are added in T, and their sums in double.
    const Index run = most(1, 1024 / matrix.columns);
    for (Index top = 0; top < matrix.rows; top += run) {
        const Matrix<T> rows = matrix.slice({top, least(top + run, matrix.rows)});
        Vec<T> sums[2] = {};
        for_each_vector(rows, [&](Index i, Index j, auto lanes) PYMPL_LAMBDA {
            const Vec<T> x = lanes.load(rows.row(i) + j);
            sums[0] += abs(x);
            sums[1] += x * x;
        });
        const Vec<T> both = sum_each<2>(sums);
        total.absolute += both[0];
        total.squared += both[1];
    }
    return total;
}

}  // namespace
}  // namespace pympl
