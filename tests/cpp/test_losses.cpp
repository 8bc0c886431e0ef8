#include "support.hpp"

namespace pympl::testing {
namespace {

// Outputs lie within this of zero.
constexpr double kReach = 4;

struct Options {
    bool weighted = false;
    double smoothing = 0;
    double ceiling = kInfinity<double>;
};

struct Term {
    double loss;
    double slope;
    double score;
};

// A task with its arrays, and the textbook's formulas for it.
template <class T>
struct Case {
    Grid<T> z;
    Grid<T> y;
    Grid<T> weights;
    Grid<T> pos_weight;
    Grid<T> gradient;
    Grid<T> tallies;
    LossTask<T> task;

    Case(LossKind kind, Index rows, Index columns, const Options& options, Random random = {})
        : z(rows, columns, random, -kReach, kReach),
          y(rows, columns, random, 0, 1),
          weights(rows, columns),
          pos_weight(1, columns, random, 0.5, 2),
          gradient(rows, columns),
          tallies(3, rows),
          task{.kind = kind,
               .outputs = z,
               .targets = y,
               .weights = options.weighted ? Matrix<T>(weights) : Matrix<T>{},
               .gradient = gradient,
               .tallies = tallies,
               .scale = 0.5,
               .smoothing = static_cast<T>(options.smoothing),
               .delta = 1.5,
               .ceiling = static_cast<T>(options.ceiling),
               .pos_weight = options.weighted ? pos_weight.data : nullptr} {
        weights.fill([&](Index i, Index) {
            if (!options.weighted) return 1.0;
            return i % 3 == 1 || random.chance(0.2) ? 0 : random.uniform(0, 1);
        });
        if (kind == LossKind::perceptron)
            y.fill([&](Index, Index) { return sign(random.uniform()); });
        if (kind != LossKind::cross_entropy) return;
        // Half of the rows are classified correctly.
        y.fill([&](Index i, Index j) {
            return j == (i % 2 == 0 ? largest(z, i) : i % columns) ? 1 : 0;
        });
    }

    static Index largest(const Grid<T>& matrix, Index i) {
        return std::max_element(matrix.row(i), matrix.row(i) + matrix.columns) - matrix.row(i);
    }

    // With its weight applied.
    [[nodiscard]] Term term(Index i, Index j) const {
        if (task.kind == LossKind::cross_entropy) return cross_entropy(i, j);
        const Term plain = separable(z(i, j), y(i, j), j);
        return {weights(i, j) * plain.loss, weights(i, j) * plain.slope, plain.score};
    }

    [[nodiscard]] Term separable(double output, double target, Index j) const {
        const double error = output - target;
        const double delta = task.delta;
        switch (task.kind) {
            case LossKind::mse:
                return {error * error / 2, error, error * error};
            case LossKind::mae:
                return {std::abs(error), sign(error), error * error};
            case LossKind::huber:
                if (std::abs(error) <= delta) return {error * error / 2, error, error * error};
                return {delta * (std::abs(error) - delta / 2), delta * sign(error), error * error};
            case LossKind::poisson:
                return {std::exp(output) - target * output, std::exp(output) - target,
                        std::pow(std::exp(output) - target, 2)};
            case LossKind::binary_cross_entropy:
                return binary_cross_entropy(output, target, j);
            case LossKind::perceptron:
                return target * output > 0 ? Term{0, 0, 1} : Term{-target * output, -target, 0};
            default:
                return {target * output, target, error * error};
        }
    }

    [[nodiscard]] Term binary_cross_entropy(double output, double target, Index j) const {
        const double soft = target * (1.0 - task.smoothing) + task.smoothing / 2.0;
        const double positive = soft * (task.pos_weight == nullptr ? 1 : pos_weight(0, j));
        return {positive * std::min<double>(softplus(-output), task.ceiling) +
                    (1 - soft) * std::min<double>(softplus(output), task.ceiling),
                (1 - soft) * sigmoid(output) - positive * sigmoid(-output),
                (output > 0) == (target > 0.5) ? 1.0 : 0.0};
    }

    [[nodiscard]] Term cross_entropy(Index i, Index j) const {
        const auto target = [&](Index k) {
            return weights(i, k) * (y(i, k) * (1.0 - task.smoothing) +
                                    task.smoothing / static_cast<double>(z.columns));
        };
        double inverse_probability = 0;
        double mass = 0;
        for (Index k = 0; k < z.columns; ++k) {
            inverse_probability += std::exp(z(i, k) - z(i, j));
            mass += target(k);
        }
        return {target(j) * std::min<double>(std::log(inverse_probability), task.ceiling),
                mass / inverse_probability - target(j), largest(z, i) == largest(y, i) ? 1.0 : 0.0};
    }

    // A row's loss, its score, or whether it counts.
    [[nodiscard]] Near tally(Index which, Index i) const {
        if (std::all_of(weights.row(i), weights.row(i) + z.columns, [](T w) { return w == 0; }))
            return {0};
        if (which == 2) return {1};
        const auto count = static_cast<double>(z.columns);
        Near sum;
        for (Index j = 0; j < z.columns; ++j) {
            const double part = which == 0 ? term(i, j).loss : term(i, j).score / count;
            sum.value += part;
            sum.epsilons += (count + 4) * std::abs(part) + 2 * kReach;
        }
        return sum;
    }
};

TEST_CASE_TEMPLATE("losses, their gradients and their scores", T, float, double) {
    using enum LossKind;
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        if (rows == 16 || (rows > 3 && columns > 32)) return;
        for (const LossKind kind :
             {mse, mae, huber, poisson, cross_entropy, binary_cross_entropy, perceptron, linear}) {
            for (const Options& options : {Options{}, Options{true, 0.125, 3}}) {
                INFO("loss ", static_cast<int>(kind), ", options ", options.weighted);
                Case<T> test(kind, rows, columns, options);
                kernels.loss(test.task);
                check_matrix("gradient", test.gradient, [&](Index i, Index j) {
                    const double slope = test.task.scale * test.term(i, j).slope;
                    return Near{slope, 2 * kReach * (1 + std::abs(slope))};
                });
                check_matrix("tally", test.tallies,
                             [&](Index which, Index i) { return test.tally(which, i); });

                const Grid<T> alone(3, rows);
                test.task.gradient = {};
                test.task.tallies = alone;
                kernels.loss(test.task);
                check_matrix("tally without gradient", alone, test.tallies);
            }
        }
    });
}

TEST_CASE_TEMPLATE("the cross-entropies are finite on huge logits", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const LossKind kind : {LossKind::cross_entropy, LossKind::binary_cross_entropy}) {
            Case<T> test(kind, 1, 2, {});
            test.z.fill([](Index, Index j) { return j == 0 ? 0x1p100 : -0x1p100; });
            test.y.fill([](Index, Index j) { return j; });
            kernels.loss(test.task);
            CHECK_EQ(test.tallies(0, 0), 0x1p101);
            check_matrix("gradient", test.gradient,
                         [](Index, Index j) { return j == 0 ? 0.5 : -0.5; });
        }
    });
}

TEST_CASE_TEMPLATE("a NaN output shows in the loss of its own row", T, float, double) {
    using enum LossKind;
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const LossKind kind :
             {mse, mae, huber, poisson, cross_entropy, binary_cross_entropy, perceptron, linear}) {
            for (const Index columns : {3, 37}) {
                INFO("loss ", static_cast<int>(kind), " on ", columns, " outputs");
                const Case<T> test(kind, 4, columns, {.ceiling = 30});
                for (Index i = 0; i < 3; ++i) test.z.row(i)[i * (columns / 2)] = kNan<T>;
                kernels.loss(test.task);
                for (Index i = 0; i < 4; ++i) CHECK_EQ(std::isnan(test.tallies(0, i)), i < 3);
            }
        }
    });
}

TEST_CASE_TEMPLATE("an overflow does not count where the weight is zero", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        const Case<T> test(LossKind::poisson, 2, 1, {.weighted = true});
        *test.z.row(1) = 1000;
        *test.weights.row(1) = 0;
        kernels.loss(test.task);
        CHECK_EQ(test.gradient(1, 0), 0);
        for (Index which = 0; which < 3; ++which) CHECK_EQ(test.tallies(which, 1), 0);
    });
}

TEST_CASE_TEMPLATE("softmax, where the exponentials would overflow too", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        for (const double centre : {0, 5000, -5000}) {
            Random random;
            const Grid<T> z(rows, columns, random, centre - kReach, centre + kReach);
            const Grid<T> out(rows, columns);
            kernels.softmax(out, z);
            check_matrix("probability", out, [&](Index i, Index j) {
                double inverse = 0;
                for (Index k = 0; k < columns; ++k) inverse += std::exp(z(i, k) - z(i, j));
                return Near{1 / inverse, (4 * kReach + static_cast<double>(columns)) / inverse};
            });
        }
    });
}

}  // namespace
}  // namespace pympl::testing
