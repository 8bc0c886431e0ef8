#include "support.hpp"

namespace pympl::testing {
namespace {

template <class T>
Update<T> rule_of(UpdateKind kind) {
    return {.kind = kind,
            .nesterov = false,
            .keep_zeros = false,
            .gradient_scale = 0.75,
            .l2 = 0.125,
            .decay = 0.9375,
            .rate = 0.25,
            .momentum = 0.875,
            .momentum_complement = 0.125,
            .beta2 = 0.96875,
            .beta2_complement = 0.03125,
            .root_scale = 1.5,
            .epsilon = 0.0625,
            .least_divisor = 0.5,
            .shrink_rate = 0.375,
            .l1 = 0,
            .group_lasso = 0};
}

template <class T>
double divisor_of(const Update<T>& rule, double second) {
    if (rule.kind != UpdateKind::adam) return 1;
    return std::max<double>(rule.root_scale * std::sqrt(second) + rule.epsilon, rule.least_divisor);
}

struct Element {
    double weight;
    double first;
    double second;
};

template <class T>
Element updated(const Update<T>& rule, Element old, double gradient) {
    const double g = rule.gradient_scale * gradient + rule.l2 * old.weight;
    Element next = old;
    double direction = g;
    if (rule.kind == UpdateKind::momentum) {
        next.first = rule.momentum * old.first + g;
        direction = rule.nesterov ? g + rule.momentum * next.first : next.first;
    } else if (rule.kind == UpdateKind::adam) {
        next.first = rule.momentum * old.first + (1 - rule.momentum) * g;
        next.second = rule.beta2 * old.second + (1 - rule.beta2) * g * g;
        direction = next.first / divisor_of(rule, next.second);
    }
    const double moved = rule.decay * old.weight - rule.rate * direction;
    const double reach = rule.shrink_rate * rule.l1 / divisor_of(rule, next.second);
    next.weight = sign(moved) * std::max(std::abs(moved) - reach, 0.0);
    if (rule.keep_zeros && old.weight == 0) next.weight = 0;
    return next;
}

template <class T>
struct State {
    Grid<T> weights;
    Grid<T> first;
    Grid<T> second;

    State(Index rows, Index columns, Random& random)
        : weights(rows, columns),
          first(rows, columns, random),
          second(rows, columns, random, 0, 1) {
        weights.fill([&](Index, Index) { return random.chance(0.2) ? 0 : random.uniform(); });
    }

    // Without the moments that the rule lacks.
    [[nodiscard]] Trainable<T> block(UpdateKind kind) const {
        return {weights, kind == UpdateKind::sgd ? Matrix<T>{} : Matrix<T>(first),
                kind == UpdateKind::adam ? Matrix<T>(second) : Matrix<T>{}};
    }
    Element operator()(Index i, Index j) const {
        return {weights(i, j), first(i, j), second(i, j)};
    }
};

// No term exceeds 2. A weight that should be zero must be exactly that.
template <class T, class Expected>
void check_state(const State<T>& state, const Expected& expected) {
    check_matrix("weight", state.weights, [&](Index i, Index j) {
        return Near{expected(i, j).weight, expected(i, j).weight == 0 ? 0.0 : 4.0};
    });
    check_matrix("first", state.first,
                 [&](Index i, Index j) { return Near{expected(i, j).first, 4}; });
    check_matrix("second", state.second,
                 [&](Index i, Index j) { return Near{expected(i, j).second, 4}; });
}

constexpr UpdateKind kKinds[] = {UpdateKind::sgd, UpdateKind::momentum, UpdateKind::adam};

TEST_CASE_TEMPLATE("the update rules", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        for (const UpdateKind kind : kKinds) {
            for (const int variant : {0, 1, 2, 3}) {
                INFO("rule ", static_cast<int>(kind), ", variant ", variant);
                Update<T> rule = rule_of<T>(kind);
                rule.nesterov = variant == 1;
                rule.l1 = variant == 2 ? 0.5 : 0;
                rule.keep_zeros = variant == 3;
                Random random;
                const State<T> before(rows, columns, random);
                // A block of a product has a stride of its own.
                Grid<T> gradient(rows, columns, 5);
                gradient.fill([&](Index, Index) { return random.uniform(); });
                const State<T> state = before;
                CHECK_UNARY(kernels.update(state.block(kind), gradient, rule));
                check_state(state, [&](Index i, Index j) {
                    return updated(rule, before(i, j), gradient(i, j));
                });
            }
        }
    });
}

TEST_CASE_TEMPLATE("an update that is not finite leaves its element alone", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        for (const UpdateKind kind : kKinds) {
            // Under Adam a finite gradient can overflow the second moment alone.
            const T huge = kind == UpdateKind::adam ? std::numeric_limits<T>::max() : -kInfinity<T>;
            for (const T fault : {kNan<T>, kInfinity<T>, huge}) {
                INFO("rule ", static_cast<int>(kind), ", gradient ", fault);
                Random random;
                const State<T> before(rows, columns, random);
                const Grid<T> gradient(rows, columns, random);
                gradient.row(rows / 2)[columns - 1] = fault;
                const State<T> state = before;
                CHECK_UNARY_FALSE(kernels.update(state.block(kind), gradient, rule_of<T>(kind)));
                check_state(state, [&](Index i, Index j) {
                    if (i == rows / 2 && j == columns - 1) return before(i, j);
                    return updated(rule_of<T>(kind), before(i, j), gradient(i, j));
                });
            }
        }
    });
}

// The Euclidean norm of term(row, column) over the group that holds (i, j).
template <class T, class Term>
double group_norm(const Grid<T>& shape, bool by_rows, Index i, Index j, const Term& term) {
    double sum = 0;
    for (Index k = 0; k < (by_rows ? shape.columns : shape.rows); ++k)
        sum += std::pow(by_rows ? term(i, k) : term(k, j), 2);
    return std::sqrt(sum);
}

TEST_CASE_TEMPLATE("groups are limited and shrunk by their norms", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        for (const bool by_rows : {false, true}) {
            INFO("groups are rows: ", by_rows);
            Random random;
            const State<T> before(rows, columns, random);
            const Grid<T>& w = before.weights;
            const auto length = static_cast<double>(by_rows ? columns : rows);
            // About half of the groups are longer than this.
            const auto typical = static_cast<T>(std::sqrt(length) / 2);

            const Grid<T> limited = w;
            kernels.limit_groups(limited, by_rows, typical);
            check_matrix("limited", limited, [&](Index i, Index j) {
                const double norm = group_norm(w, by_rows, i, j, w);
                return norm < typical ? Near{w(i, j)} : Near{w(i, j) * typical / norm, length + 2};
            });

            Update<T> rule = rule_of<T>(UpdateKind::sgd);
            rule.shrink_rate = 0.5;
            rule.group_lasso = 2 * typical;
            const State<T> state = before;
            kernels.shrink_groups(state.block(rule.kind), by_rows, rule);
            check_matrix("shrunk", state.weights, [&](Index i, Index j) {
                const double norm = group_norm(w, by_rows, i, j, w);
                return norm < typical ? Near{0} : Near{w(i, j) * (1 - typical / norm), length + 2};
            });
        }
    });
}

TEST_CASE_TEMPLATE("under Adam, groups shrink to the proximal point", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const bool by_rows : {false, true}) {
            for (const T strength : {0.5, 5.0, 50.0}) {
                INFO("groups are rows: ", by_rows, ", strength ", strength);
                Random random;
                const State<T> before(19, 17, random);
                Update<T> rule = rule_of<T>(UpdateKind::adam);
                rule.group_lasso = strength;
                const State<T> state = before;
                kernels.shrink_groups(state.block(rule.kind), by_rows, rule);
                const auto reach = [&](Index i, Index j) {
                    return rule.shrink_rate * strength / divisor_of(rule, before.second(i, j));
                };
                check_matrix("shrunk", state.weights, [&](Index i, Index j) {
                    // Bisects for the new norm.
                    double norm = 0;
                    for (int bit = 2; bit > -20; --bit) {
                        const double trial = norm + std::ldexp(1, bit);
                        const auto ratio = [&](Index r, Index c) {
                            return before.weights(r, c) / (trial + reach(r, c));
                        };
                        if (group_norm(before.weights, by_rows, i, j, ratio) > 1) norm = trial;
                    }
                    // The kernel stops after two of Newton's steps.
                    return Near{before.weights(i, j) * norm / (norm + reach(i, j)),
                                norm == 0 ? 0 : 1e-4 / kEpsilon<T>};
                });
            }
        }
    });
}

}  // namespace
}  // namespace pympl::testing
