// Activations, dropout, noise and periodic embeddings.
#include <numbers>
#include <span>

#include "support.hpp"

namespace pympl::testing {
namespace {

constexpr double kAlpha = 0.25;
constexpr double kSeluAlpha = 1.6732632423543772848;
constexpr double kSeluScale = 1.0507009873554804934;

struct Formula {
    std::string name;
    double (*value)(double);
    double (*slope)(double);
};

std::vector<Formula> formulas() {
    return {
        {"identity", [](double z) { return z; }, [](double) { return 1.0; }},
        {"relu", [](double z) { return std::max(z, 0.0); },
         [](double z) { return z > 0 ? 1.0 : 0.0; }},
        {"leaky_relu", [](double z) { return z > 0 ? z : kAlpha * z; },
         [](double z) { return z > 0 ? 1 : kAlpha; }},
        {"sigmoid", sigmoid, [](double z) { return sigmoid(z) * sigmoid(-z); }},
        {"tanh", [](double z) { return std::tanh(z); },
         [](double z) { return std::pow(std::cosh(z), -2); }},
        {"elu", [](double z) { return z > 0 ? z : kAlpha * std::expm1(z); },
         [](double z) { return z > 0 ? 1 : kAlpha * std::exp(z); }},
        {"selu", [](double z) { return kSeluScale * (z > 0 ? z : kSeluAlpha * std::expm1(z)); },
         [](double z) { return kSeluScale * (z > 0 ? 1 : kSeluAlpha * std::exp(z)); }},
        {"mish", [](double z) { return z * std::tanh(softplus(z)); },
         [](double z) {
             return std::tanh(softplus(z)) + z * sigmoid(z) * std::pow(std::cosh(softplus(z)), -2);
         }},
    };
}

template <class T>
std::span<const Activation<T>> activations_of(const Kernels<T>& kernels) {
    return {kernels.activations, static_cast<std::size_t>(kernels.activation_count)};
}

// Both signs of: zero, sizes from tiny to huge, and an even grid over the curved part.
template <class T>
Grid<T> arguments() {
    Grid<T> z(6, 601);
    z.fill([](Index i, Index j) {
        const double share = static_cast<double>(j) / 600;
        const double size = i < 2   ? 80 * share
                            : i < 4 ? std::pow(1e-30, share)
                                    : 1000 * std::pow(std::numeric_limits<T>::max() / 2000, share);
        return i % 2 == 0 ? size : -size;
    });
    return z;
}

TEST_CASE_TEMPLATE("activations follow their formulas", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        const Grid<T> z = arguments<T>();
        for (const Formula& formula : formulas()) {
            INFO(formula.name);
            const auto all = activations_of(kernels);
            const auto found = std::ranges::find_if(
                all, [&](const Activation<T>& entry) { return entry.name == formula.name; });
            REQUIRE_UNARY(found != all.end());
            const Grid<T> values = z;
            const Grid<T> slopes(z.rows, z.columns);
            found->apply(values, slopes, false, kAlpha);
            check_matrix("value", values, [&](Index i, Index j) {
                const double value = formula.value(z(i, j));
                return Near{value,
                            std::min(6 * std::abs(value), std::numeric_limits<double>::max())};
            });
            check_matrix("slope", slopes,
                         [&](Index i, Index j) { return Near{formula.slope(z(i, j)), 6}; });
        }
    });
}

TEST_CASE("each activation's slope is the derivative of its value") {
    for_each_set<double>([](const Kernels<double>& kernels) {
        constexpr double kStep = 1e-6;
        for (const Activation<double>& activation : activations_of(kernels)) {
            INFO(std::string(activation.name));
            Grid<double> values(3, 200);
            values.fill([](Index i, Index j) {
                return 0.1 * static_cast<double>(j) - 9.97 + kStep * static_cast<double>(i - 1);
            });
            const Grid<double> slopes(3, 200);
            activation.apply(values, slopes, false, kAlpha);
            for (Index j = 0; j < values.columns; ++j)
                CHECK_LT(std::abs((values(2, j) - values(0, j)) / (2 * kStep) - slopes(1, j)),
                         1e-8);
        }
    });
}

TEST_CASE_TEMPLATE("each activation is finite on finite input, and keeps NaN", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const Activation<T>& activation : activations_of(kernels)) {
            INFO(std::string(activation.name));
            const Grid<T> values = arguments<T>();
            const Grid<T> slopes(values.rows, values.columns);
            activation.apply(values, slopes, false, kAlpha);
            CHECK_UNARY(kernels.all_finite(values));
            CHECK_UNARY(kernels.all_finite(slopes));
            const Grid<T> missing(1, 1);
            activation.apply(missing, {}, false, kAlpha);
            CHECK_UNARY(std::isnan(missing(0, 0)));
        }
    });
}

// apply(values, slopes, chain) gives the same values without slopes, and can multiply slopes in.
template <class T, class Apply>
void check_slope_modes(Index rows, Index columns, const Apply& apply) {
    Random random;
    const Grid<T> z(rows, columns, random, -4, 4);
    const Grid<T> values = z;
    const Grid<T> slopes(rows, columns);
    apply(values, slopes, false);

    const Grid<T> alone = z;
    apply(alone, Matrix<T>{}, false);
    check_matrix("without slopes", alone, values);

    const Grid<T> again = z;
    const Grid<T> chained = z;
    apply(again, chained, true);
    check_matrix("chained value", again, values);
    check_matrix("chained slope", chained,
                 [&](Index i, Index j) { return z(i, j) * slopes(i, j); });
}

TEST_CASE_TEMPLATE("slopes are set, chained or left out", T, float, double) {
    using View = const Matrix<T>&;
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        for (const Activation<T>& activation : activations_of(kernels)) {
            INFO(std::string(activation.name));
            check_slope_modes<T>(rows, columns, [&](View values, View slopes, bool chain) {
                activation.apply(values, slopes, chain, kAlpha);
            });
        }
        check_slope_modes<T>(rows, columns, [&](View values, View slopes, bool chain) {
            kernels.dropout(values, slopes, chain, 0.4, {5, 0, 0});
        });
    });
}

template <class T>
Grid<T> dropout_factors(const Kernels<T>& kernels, double probability, std::uint64_t key) {
    Grid<T> ones(101, 203);
    ones.fill([](Index, Index) { return 1; });
    kernels.dropout(ones, {}, false, probability, {key, 0, 0});
    return ones;
}

// The mean of term(i, j) over 20,000 places lies within five standard errors of `mean`.
template <class Term>
void check_mean(const char* what, double mean, double variance, const Term& term) {
    INFO(std::string(what));
    double sum = 0;
    for (Index at = 0; at < 20000; ++at) sum += term(at / 200, at % 200);
    CHECK_LE(std::abs(sum / 20000 - mean), 5 * std::sqrt(variance / 20000));
}

TEST_CASE_TEMPLATE("dropout drops independently, at its rate", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const double p : {0.0, 0.1, 0.5, 0.9, 1.0}) {
            INFO("p = ", p);
            const Grid<T> mask = dropout_factors(kernels, p, 1);
            const Grid<T> other = dropout_factors(kernels, p, 2);
            check_matrix("factor", mask,
                         [&](Index i, Index j) { return mask(i, j) == 0 ? 0 : 1 / (1 - p); });
            check_mean("rate", p, p * (1 - p), [&](Index i, Index j) { return mask(i, j) == 0; });
            const auto check_pairs = [&](const char* what, const Grid<T>& b, Index di, Index dj) {
                check_mean(what, 0, std::pow(p * (1 - p), 2), [&](Index i, Index j) {
                    return ((mask(i, j) == 0 ? 1 : 0) - p) * ((b(i + di, j + dj) == 0 ? 1 : 0) - p);
                });
            };
            check_pairs("next column", mask, 0, 1);
            check_pairs("next row", mask, 1, 0);
            check_pairs("next key", other, 0, 0);
        }
    });
}

TEST_CASE_TEMPLATE("a dropout mask ignores blocks, dtype and instruction set", T, float, double) {
    const Grid<double> whole = dropout_factors(available_instruction_sets().back().float64, 0.5, 9);
    for_each_shape<T>([&](const Kernels<T>& kernels, Index rows, Index columns) {
        Random random;
        const Grid<T> z(rows, columns, random);
        const Grid<T> values = z;
        const Grid<T> slopes(rows, columns);
        kernels.dropout(values, slopes, false, 0.5, {9, 31, 45});
        check_matrix("slope", slopes, [&](Index i, Index j) { return whole(31 + i, 45 + j); });
        check_matrix("value", values, [&](Index i, Index j) { return z(i, j) * slopes(i, j); });
    });
}

template <class T>
Grid<T> noisy_threes(const Kernels<T>& kernels, Range rows, Index columns) {
    Grid<T> values(rows.size(), columns);
    values.fill([](Index, Index) { return 3; });
    kernels.add_noise(values, 2, {7, rows.begin, 0});
    return values;
}

TEST_CASE_TEMPLATE("noise is normal and independent", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        const Grid<T> values = noisy_threes(kernels, {0, 101}, 200);
        const auto z = [&](Index i, Index j) { return (values(i, j % 200) - 3) / 2; };
        check_mean("mean", 0, 1, z);
        check_mean("variance", 1, 2, [&](Index i, Index j) { return std::pow(z(i, j), 2); });
        check_mean("kurtosis", 3, 96, [&](Index i, Index j) { return std::pow(z(i, j), 4); });
        check_mean("next row", 0, 1, [&](Index i, Index j) { return z(i, j) * z(i + 1, j); });
        check_mean("next column", 0, 1, [&](Index i, Index j) { return z(i, j) * z(i, j + 1); });
        check_mean("halves", 0, 2, [&](Index i, Index j) { return z(i, j) * z(i, j + 100); });
    });
}

TEST_CASE_TEMPLATE("noise ignores blocks, dtype and instruction set", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        const Grid<double> whole =
            noisy_threes(available_instruction_sets().back().float64, {0, 30}, columns);
        // No draw exceeds six deviations.
        check_matrix("noise", noisy_threes(kernels, {5, 5 + rows}, columns),
                     [&](Index i, Index j) { return Near{whole(5 + i, j), 4 * (3 + 6 * 2)}; });
    });
}

TEST_CASE_TEMPLATE("periodic embeddings and their gradients", T, float, double) {
    constexpr Index kFeatures = 2;
    constexpr Index kWidth = 6;
    constexpr double kTurn = 2 * std::numbers::pi;
    for_each_shape<T>([&](const Kernels<T>& kernels, Index rows, Index count) {
        Random random;
        const Grid<T> x(rows, kFeatures, random, -3, 3);
        const Grid<T> frequencies(kFeatures, count, random);
        const Grid<T> phases(kFeatures, count, random);
        const Grid<T> weights(kFeatures * kWidth, count, random);
        const Grid<T> incoming(rows, kFeatures * kWidth, random);
        const Waves<T> waves{frequencies, phases, weights, kWidth};
        const auto angle = [&](Index i, Index f, Index j) {
            return kTurn * (frequencies(f, j) * x(i, f) + phases(f, j));
        };
        const auto by_phase = [&](Index i, Index f, Index j) {
            double sum = 0;
            for (Index c = f * kWidth; c < (f + 1) * kWidth; ++c)
                sum += incoming(i, c) * weights(c, j);
            return -kTurn * std::sin(angle(i, f, j)) * sum;
        };
        // An angle is at most four turns, and its rounding reaches each term of at most `size`.
        const auto sum_of = [&](double start, Index length, double size, const auto& term) {
            for (Index k = 0; k < length; ++k) start += term(k);
            return Near{start, 4 * kTurn * size * static_cast<double>(length)};
        };

        const Grid<T> out(rows, kFeatures * kWidth);
        kernels.periodic(out, x, waves);
        check_matrix("value", out, [&](Index i, Index c) {
            return sum_of(0, count, 1, [&](Index j) {
                return weights(c, j) * std::cos(angle(i, c / kWidth, j));
            });
        });
        const Grid<T> by_input = x;
        kernels.periodic_backward(by_input, incoming, x, waves);
        check_matrix("by input", by_input, [&](Index i, Index f) {
            return sum_of(x(i, f), count, kTurn * kWidth,
                          [&](Index j) { return by_phase(i, f, j) * frequencies(f, j); });
        });
        const Grid<T> sums[] = {frequencies, phases, weights};
        kernels.periodic_gradients({sums[0], sums[1], sums[2], kWidth}, incoming, x, waves);
        check_matrix("by frequency", sums[0], [&](Index f, Index j) {
            return sum_of(frequencies(f, j), rows, 3 * kTurn * kWidth,
                          [&](Index i) { return by_phase(i, f, j) * x(i, f); });
        });
        check_matrix("by phase", sums[1], [&](Index f, Index j) {
            return sum_of(phases(f, j), rows, kTurn * kWidth,
                          [&](Index i) { return by_phase(i, f, j); });
        });
        check_matrix("by weight", sums[2], [&](Index c, Index j) {
            return sum_of(weights(c, j), rows, 1, [&](Index i) {
                return incoming(i, c) * std::cos(angle(i, c / kWidth, j));
            });
        });
    });
}

}  // namespace
}  // namespace pympl::testing
