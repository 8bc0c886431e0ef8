#include "support.hpp"

namespace pympl::testing {
namespace {

TEST_CASE_TEMPLATE("arithmetic between matrices", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        Random random;
        const Grid<T> a(rows, columns, random);
        const Grid<T> b(rows, columns, random);
        const Grid<T> c(rows, columns, random);
        const Grid<T> out(rows, columns);
        kernels.add(out, a, b);
        check_matrix("add", out, [&](Index i, Index j) { return a(i, j) + b(i, j); });
        kernels.subtract(out, a, b);
        check_matrix("subtract", out, [&](Index i, Index j) { return a(i, j) - b(i, j); });
        kernels.times(out, a, b.repeated(rows));
        check_matrix("times", out, [&](Index i, Index j) { return a(i, j) * b(0, j); });
        kernels.divide(out, a, b);
        check_matrix("divide", out, [&](Index i, Index j) { return a(i, j) / b(i, j); });
        kernels.leak(out, a, b, c);
        check_matrix("leak", out,
                     [&](Index i, Index j) { return b(i, j) > 0 ? a(i, j) : a(i, j) * c(i, j); });

        kernels.copy(out, a);
        check_matrix("copy", out, a);
        kernels.add_scaled(out, b, 0.75);
        check_matrix("add_scaled", out,
                     [&](Index i, Index j) { return Near{a(i, j) + 0.75 * b(i, j), 2}; });
        kernels.copy(out, a);
        kernels.blend(out, b, 0.25);
        check_matrix("blend", out,
                     [&](Index i, Index j) { return Near{0.75 * a(i, j) + 0.25 * b(i, j), 2}; });

        const Grid<T> turned(out.columns, out.rows);
        kernels.transpose(turned, a);
        check_matrix("transpose", turned, [&](Index i, Index j) { return a(j, i); });
    });
}

TEST_CASE_TEMPLATE("all_finite sees every element and no padding", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        Grid<T> matrix(rows, columns);
        matrix.fill([](Index, Index) { return std::numeric_limits<T>::lowest(); });
        CHECK_UNARY(kernels.all_finite(matrix));
        for (Index j = 0; j < columns; ++j) {
            T& element = matrix.row((rows - 1 + j) % rows)[j];
            for (const T fault : {kNan<T>, kInfinity<T>, -kInfinity<T>}) {
                element = fault;
                CHECK_UNARY_FALSE(kernels.all_finite(matrix));
            }
            element = 0;
        }
    });
}

TEST_CASE_TEMPLATE("column sums ascend, and resume where they stopped", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        Random random;
        const Grid<T> a(rows, columns, random);
        const Grid<T> b(rows, columns, random);
        const auto check = [&](const char* what, auto kernel, T (*term)(T, T)) {
            const Grid<T> out(1, columns);
            for (const Index passes : {1, 2}) {
                kernel(out.data, a, b, passes == 2);
                check_matrix(what, out, [&](Index, Index j) {
                    T sum = 0;
                    for (Index i = 0; i < passes * rows; ++i)
                        sum += term(a.row(i % rows)[j], b.row(i % rows)[j]);
                    return sum;
                });
            }
        };
        check("sum_rows", kernels.sum_rows, [](T x, T) { return x; });
        check("sum_products", kernels.sum_products, [](T x, T y) { return x * y; });
        check("sum_negative_products", kernels.sum_negative_products,
              [](T x, T y) { return x * std::min<T>(y, 0); });
    });
}

// The mean of term(j) for j below `count`.
template <class Term>
double mean_of(Index count, const Term& term) {
    double sum = 0;
    for (Index j = 0; j < count; ++j) sum += term(j);
    return sum / static_cast<double>(count);
}

TEST_CASE_TEMPLATE("norms", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const Index columns : {1, 19, 300, 1100}) {
            Random random;
            const Grid<T> w(9, columns, random);
            const auto count = static_cast<double>(9 * columns);
            const auto check = [&](double actual, double power) {
                const double sum =
                    count * mean_of(9 * columns, [&](Index at) {
                        return std::pow(std::abs(w(at / columns, at % columns)), power);
                    });
                CHECK_UNARY(is_near<T>(actual, {sum, (2 + std::sqrt(count)) * sum}));
            };
            check(kernels.norms(w).absolute, 1);
            check(kernels.norms(w).squared, 2);
        }
    });
}

TEST_CASE_TEMPLATE("normalize and its gradient", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        Random random;
        // Far from zero, where the mean of squares less the squared mean would cancel.
        const Grid<T> x(rows, columns, random, 99, 101);
        const Grid<T> out(rows, columns);
        const Grid<T> inverse(rows, 1);
        kernels.normalize(out, inverse, x, 0.125);
        const auto centred = [&](Index i, Index j) {
            return mean_of(columns, [&](Index k) { return x(i, j) - x(i, k); });
        };
        const double roundings = 4 + std::sqrt(columns);
        check_matrix("inverse deviation", inverse, [&](Index i, Index) {
            const double variance =
                mean_of(columns, [&](Index j) { return centred(i, j) * centred(i, j); });
            return Near{1 / std::sqrt(variance + 0.125), roundings * inverse(i, 0)};
        });
        check_matrix("normalized", out, [&](Index i, Index j) {
            return Near{centred(i, j) * inverse(i, 0), roundings * 100 * inverse(i, 0)};
        });

        const Grid<T> incoming(rows, columns, random);
        const Grid<T> gradient = incoming;
        kernels.normalize_backward(gradient, out, inverse);
        check_matrix("gradient", gradient, [&](Index i, Index j) {
            const double through_statistics = mean_of(
                columns, [&](Index k) { return incoming(i, k) * (1 + out(i, k) * out(i, j)); });
            return Near{(incoming(i, j) - through_statistics) * inverse(i, 0),
                        roundings * (2 + std::abs(out(i, j))) * inverse(i, 0)};
        });
    });
}

}  // namespace
}  // namespace pympl::testing
