#include <bit>
#include <memory>

#include "engine/pattern.hpp"
#include "support.hpp"

namespace pympl::testing {
namespace {

struct Size {
    Index m;
    Index k;
    Index n;
};

// Every remainder of a tile's rows and vectors, and several bands, panels and depth blocks.
std::vector<Size> product_sizes() {
    std::vector<Size> sizes{{1, 1, 1},    {1, 200, 300},  {530, 17, 40}, {5, 300, 270},
                            {40, 64, 64}, {33, 129, 130}, {18, 8300, 3}};
    for (Index m = 1; m <= 17; ++m) sizes.push_back({m, 1 + m * 13 % 70, 8 * m - m % 5});
    return sizes;
}

template <class T>
Grid<T> transposed_copy(const Grid<T>& matrix) {
    Grid<T> result(matrix.columns, matrix.rows);
    result.fill([&](Index i, Index j) { return matrix(j, i); });
    return result;
}

// Sums that exist only for `finish`, which adds them to a matrix of zeros: a block that comes twice
// or never shows in the result.
template <class T>
Sums<T> collected_in(Grid<T>& out, const Matrix<T>& start) {
    out.fill([](Index, Index) { return 0; });
    return {start,
            {nullptr, out.rows, out.columns, 0},
            [](const void* context, const Matrix<T>& block, Index row, Index column) {
                const auto& whole = *static_cast<const Grid<T>*>(context);
                for (Index i = 0; i < block.rows; ++i) {
                    for (Index j = 0; j < block.columns; ++j)
                        whole.row(row + i)[column + j] += block.row(i)[j];
                }
            },
            &out};
}

template <class T>
struct Problem {
    using Kernel = decltype(Kernels<T>::multiply);

    Grid<T> a;
    Grid<T> b;
    Grid<T> start;

    Problem(Size size, double density, Index lanes)
        : a(size.m, size.k), b(size.k, size.n, lanes), start(size.m, size.n, lanes), lanes_(lanes) {
        Random random;
        a.fill([&](Index, Index) { return random.chance(density) ? random.uniform() : 0; });
        b.fill([&](Index, Index) { return random.uniform(); });
        start.fill([&](Index, Index) { return random.uniform(); });
    }

    [[nodiscard]] Grid<T> blank() const { return {a.rows, b.columns, lanes_}; }

    [[nodiscard]] Grid<T> solve(Kernel kernel, bool a_transposed, bool b_transposed,
                                bool collected = false) const {
        Grid<T> out = blank();
        kernel({a_transposed ? transposed_copy(a) : a, a_transposed,
                b_transposed ? transposed_copy(b) : b, b_transposed,
                collected ? collected_in<T>(out, start) : Sums<T>{start, out, nullptr, nullptr}},
               scratch());
        return out;
    }

    // In any order, the error of a sum is within its length times the sum of its terms' sizes.
    Near operator()(Index i, Index j) const {
        Near sum{start(i, j), std::abs(start(i, j))};
        for (Index k = 0; k < a.columns; ++k) {
            sum.value += a(i, k) * b(k, j);
            sum.epsilons += std::abs(a(i, k) * b(k, j));
        }
        return {sum.value, sum.epsilons * static_cast<double>(a.columns + 1)};
    }

    // The plain loop in T, over zeros too.
    [[nodiscard]] Grid<T> ascending(bool fused) const {
        Grid<T> out = blank();
        out.fill([&](Index i, Index j) {
            T sum = start.row(i)[j];
            for (Index k = 0; k < a.columns; ++k) {
                const T x = a.row(i)[k];
                sum = fused ? std::fma(x, b.row(k)[j], sum) : x * b.row(k)[j] + sum;
            }
            return sum;
        });
        return out;
    }

    // It starts as NaN, and then holds whatever the last product left.
    static Scratch<T>& scratch() {
        static const auto memory = [] {
            auto fresh = std::make_unique<Scratch<T>>();
            std::memset(fresh.get(), 0xff, sizeof(Scratch<T>));
            return fresh;
        }();
        return *memory;
    }

  private:
    Index lanes_;
};

template <class T, class Body>
void for_each_problem(const Kernels<T>& kernels, const Body& body) {
    for (const Size size : product_sizes()) {
        for (const double density : {1.0, 0.1}) {
            INFO("m, k, n = ", size.m, ", ", size.k, ", ", size.n, " at density ", density);
            body(Problem<T>(size, density, kernels.lanes));
        }
    }
    // Long rows with nearly the same zeros go in twins, and an odd one is left over.
    for (const Size size : {Size{7, 1100, 270}, {4, 4200, 50}}) {
        INFO("similar rows, k = ", size.k);
        Problem<T> problem(size, 1, kernels.lanes);
        problem.a.fill(
            [&](Index i, Index k) { return k % 7 == i % 2 || k % 97 == i ? problem.a(i, k) : 0; });
        body(problem);
    }
}

// (1 + e)(1 - e) - 1 is zero unless the product goes unrounded into the sum.
template <class T>
bool fuses(const Kernels<T>& kernels) {
    const Problem<T> probe({1, 1, 1}, 1, kernels.lanes);
    *probe.a.data = 1 + kEpsilon<T>;
    *probe.b.data = 1 - kEpsilon<T>;
    *probe.start.data = -1;
    return probe.solve(kernels.multiply, false, false)(0, 0) != 0;
}

template <class T>
void check_every_layout(const Problem<T>& problem, typename Problem<T>::Kernel kernel,
                        const Grid<T>& expected) {
    for (const bool a_transposed : {false, true}) {
        for (const bool b_transposed : {false, true}) {
            INFO("transposed: a ", a_transposed, ", b ", b_transposed);
            check_matrix(
                "product",
                problem.solve(kernel, a_transposed, b_transposed, a_transposed != b_transposed),
                expected);
        }
    }
}

TEST_CASE_TEMPLATE("a product has the bits of the plain loop, zeros or not", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for_each_problem(kernels, [&](const Problem<T>& problem) {
            check_every_layout(problem, kernels.multiply, problem.ascending(fuses(kernels)));
        });
    });
}

TEST_CASE_TEMPLATE("a product really skips zeros", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        const Problem<T> problem({64, 192, 128}, 0.1, kernels.lanes);
        for (Index i = 0; i < problem.a.rows; ++i) problem.a.row(i)[70] = i % 2 == 0 ? 0.0 : -0.0;
        const Grid<T> expected = problem.ascending(fuses(kernels));
        std::fill_n(problem.b.row(70), problem.b.columns, kNan<T>);
        check_every_layout(problem, kernels.multiply, expected);
    });
}

TEST_CASE_TEMPLATE("sums start from zero, from one row or from their own place", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const double density : {1.0, 0.1}) {
            Problem<T> problem({21, 150, 139}, density, kernels.lanes);
            const Grid<T> out = problem.start;
            const auto check_from = [&](const char* what, const Matrix<T>& start) {
                kernels.multiply(
                    {problem.a, false, problem.b, false, {start, out, nullptr, nullptr}},
                    Problem<T>::scratch());
                check_matrix(what, out, problem);
            };
            check_from("in place", out);
            problem.start.fill([&](Index, Index j) { return problem.start(0, j); });
            check_from("from a bias", problem.start.repeated(out.rows));
            problem.start.fill([](Index, Index) { return 0; });
            check_from("from zero", {});
        }
    });
}

TEST_CASE_TEMPLATE("narrow products", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (Index n = 1; n <= kernels.narrow_limit; ++n) {
            for (const Size size : {Size{1, 1, n}, {7, 32, n}, {9, 101, n}, {259, 19, n}}) {
                INFO("m, k, n = ", size.m, ", ", size.k, ", ", size.n);
                const Problem<T> problem(size, 1, kernels.lanes);
                const Grid<T> whole = problem.solve(kernels.multiply_narrow, false, true);
                check_matrix("product", whole, problem);
                check_matrix("collected", problem.solve(kernels.multiply_narrow, false, true, true),
                             whole);

                const Grid<T> by_rows = problem.blank();
                const Grid<T> b = transposed_copy(problem.b);
                for (Index i = 0; i < size.m; ++i) {
                    const Range row{i, i + 1};
                    const Sums<T> sums{problem.start.slice(row), by_rows.slice(row), {}, {}};
                    kernels.multiply_narrow({problem.a.slice(row), false, b, true, sums},
                                            Problem<T>::scratch());
                }
                check_matrix("row by row", by_rows, whole);
            }
        }
    });
}

float to_bfloat16(double value) {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    return std::bit_cast<float>((bits + 0x7fffU + (bits >> 16U & 1U)) & 0xffff0000U);
}

TEST_CASE("bfloat16 products round their operands and nothing else") {
    for_each_set<float>([](const Kernels<float>& kernels) {
        if (kernels.multiply_bfloat16 == nullptr) return;
        for_each_problem(kernels, [&](Problem<float> problem) {
            const Grid<float> whole = problem.solve(kernels.multiply_bfloat16, false, false);
            check_every_layout(problem, kernels.multiply_bfloat16, whole);

            // One vector's width is too little for skipping to pay, so this is the dense path.
            const Grid<float> by_columns = problem.blank();
            for (Index left = 0; left < whole.columns; left += kernels.lanes) {
                const auto part = [&](const Matrix<float>& matrix) {
                    return matrix.block({0, matrix.rows},
                                        {left, std::min(left + kernels.lanes, whole.columns)});
                };
                const Sums<float> sums{part(problem.start), part(by_columns), {}, {}};
                kernels.multiply_bfloat16({problem.a, false, part(problem.b), false, sums},
                                          Problem<float>::scratch());
            }
            check_matrix("column by column", by_columns, whole);

            problem.a.fill([&](Index i, Index k) { return to_bfloat16(problem.a(i, k)); });
            problem.b.fill([&](Index k, Index j) { return to_bfloat16(problem.b(k, j)); });
            check_matrix("product", whole, problem);
        });
    });
}

// The non-zeros of a matrix, with NaN and wild columns after each row's last.
template <class T>
class Listed : public SparseRows<T> {
  public:
    explicit Listed(const Grid<T>& dense)
        : values_(dense.rows * dense.columns, kNan<T>),
          columns_(values_.size(), -1000000),
          counts_(dense.rows) {
        static_cast<SparseRows<T>&>(*this) = {values_.data(), columns_.data(), counts_.data(),
                                              dense.rows, dense.columns};
        for (Index i = 0; i < dense.rows; ++i) {
            for (std::int32_t j = 0; j < dense.columns; ++j) {
                if (dense(i, j) == 0) continue;
                const Index at = i * dense.columns + counts_[i]++;
                values_[at] = dense.row(i)[j];
                columns_[at] = j;
            }
        }
    }

  private:
    std::vector<T> values_;
    std::vector<std::int32_t> columns_;
    std::vector<std::int32_t> counts_;
};

TEST_CASE_TEMPLATE("products of listed non-zeros", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for_each_problem(kernels, [&](const Problem<T>& problem) {
            for (const bool transposed : {false, true}) {
                const Grid<T> out = problem.blank();
                kernels.multiply_sparse(Listed<T>(problem.a),
                                        transposed ? transposed_copy(problem.b) : problem.b,
                                        transposed, {problem.start, out, nullptr, nullptr});
                check_matrix(transposed ? "with b transposed" : "product", out, problem);
            }
        });
    });
}

TEST_CASE_TEMPLATE("weight gradients from listed non-zeros", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const Size size : {Size{1, 1, 1}, {1100, 9, 3}, {150, 11, 131}, {11, 5, 2100}}) {
            INFO("inputs, rows, outputs = ", size.m, ", ", size.k, ", ", size.n);
            Problem<T> problem(size, 0.3, kernels.lanes);
            // The columns on either side of those asked for must not count.
            const Range inputs{2, 2 + size.m};
            Grid<T> batch(size.k, size.m + 5);
            batch.fill([&](Index row, Index j) {
                return j >= inputs.begin && j < inputs.end ? problem.a(j - 2, row) : 7;
            });
            const auto run = [&](bool transposed, const Sums<T>& sums) {
                kernels.sparse_gradient(Listed<T>(batch), inputs, problem.b, transposed, sums,
                                        Problem<T>::scratch());
            };
            Grid<T> out = problem.blank();
            run(false, {problem.start, out, nullptr, nullptr});
            check_matrix("gradient", out, problem);

            problem.start.fill([](Index, Index) { return 0; });
            run(false, collected_in<T>(out, {}));
            check_matrix("collected", out, problem);
            Grid<T> turned(size.n, size.m, kernels.lanes);
            run(true, collected_in<T>(turned, {}));
            check_matrix("transposed", transposed_copy(turned), problem);
        }
    });
}

template <class T>
void check_pruned(const Kernels<T>& kernels, Size size) {
    Random random;
    Problem<T> forward(size, 1, kernels.lanes);
    const Grid<T>& inputs = forward.a;
    Grid<T>& weights = forward.b;
    // The second output has no weights at all.
    weights.fill(
        [&](Index k, Index j) { return j != 1 && random.chance(0.15) ? weights(k, j) : 0; });
    forward.start.fill([&](Index, Index j) { return forward.start(0, j); });
    const Pattern pattern(static_cast<const Matrix<T>&>(weights));
    std::vector<T> packed(pattern.packed_rows() * Pattern::kColumns);
    pattern.pack(packed.data(), weights.data);
    const Index nonzeros = std::ssize(packed) - std::ranges::count(packed, 0);
    CHECK_EQ(kernels.count_nonzeros(weights), nonzeros);

    const Grid<T> out = forward.blank();
    kernels.pruned_forward(pattern.view(), packed.data(), inputs,
                           {forward.start.repeated(size.m), out, nullptr, nullptr},
                           Problem<T>::scratch());
    check_matrix("forward", out, forward);

    Problem<T> backward({size.m, size.n, size.k}, 1, kernels.lanes);
    const Grid<T>& signal = backward.a;
    backward.b.fill([&](Index j, Index k) { return weights(k, j); });
    backward.start.fill([](Index, Index) { return 0; });
    Grid<T> by_inputs = backward.blank();
    kernels.pruned_backward(pattern.view(), packed.data(), signal, collected_in<T>(by_inputs, {}),
                            Problem<T>::scratch());
    check_matrix("backward", by_inputs, backward);

    Problem<T> outer({size.k, size.m, size.n}, 1, kernels.lanes);
    outer.a.fill([&](Index k, Index i) { return inputs(i, k); });
    outer.b.fill(signal);
    outer.start.fill(weights);
    std::vector<T> sums = packed;
    const Index terms = std::ssize(packed) / PrunedGroup::kHeight;
    for (const Range part : {Range{0, terms / 3}, {terms / 3, terms}}) {
        kernels.pruned_gradient(pattern.view(), part, inputs, signal, sums.data(),
                                Problem<T>::scratch());
    }
    CHECK_EQ(std::ssize(sums) - std::ranges::count(sums, 0), nonzeros);
    const Grid<T> gradient = weights;
    pattern.unpack(gradient.data, sums.data());
    check_matrix("gradient", gradient,
                 [&](Index k, Index j) { return weights(k, j) == 0 ? Near{0} : outer(k, j); });
}

TEST_CASE_TEMPLATE("the three products of a pruned layer", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const Size size : {Size{1, 32, 32},
                                {19, 160, 33},
                                {37, 333, 35},
                                {131, 45, 38},
                                {2, 33, PrunedPattern::kMostOutputs}}) {
            INFO("rows, inputs, outputs = ", size.m, ", ", size.k, ", ", size.n);
            check_pruned(kernels, size);
        }
    });
}

TEST_CASE_TEMPLATE("the peak's loop counts whole vectors of multiply-adds", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        const double once = kernels.exercise(1, false);
        CHECK_GT(once, 0);
        CHECK_EQ(std::fmod(once, 2 * kernels.lanes), 0);
        CHECK_EQ(kernels.exercise(10, false), 10 * once);
    });
}

}  // namespace
}  // namespace pympl::testing
