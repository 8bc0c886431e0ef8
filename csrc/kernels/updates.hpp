// The update rules, and the steps that act on groups of weights after them.
#pragma once

#include "kernels/kernels.hpp"
#include "kernels/transpose.hpp"

namespace pympl {
namespace {

template <class T>
PYMPL_INLINE Vec<T> adam_divisor(Vec<T> second, const Update<T>& rule) {
    return at_least(fma(sqrt(second), splat(rule.root_scale), splat(rule.epsilon)),
                    splat(rule.least_divisor));
}

template <class T, UpdateKind Kind, bool MakesZeros>
// NOLINTNEXTLINE(readability-function-cognitive-complexity): most branches are at compile time.
bool update_by(const Trainable<T>& tensor, const Matrix<T>& sums, const Update<T>& scalars) {
    const Trainable<T> block = tensor;
    const Matrix<T> gradient = sums;
    const Update<T> rule = scalars;
    bool finite = true;
    for_each_vector(gradient, [&](Index i, Index j, auto lanes) PYMPL_LAMBDA {
        const Index at = i * block.weights.stride + j;
        const Vec<T> w = lanes.load(block.weights.data + at);
        const Vec<T> g =
            fma(splat(rule.l2), w, lanes.load(gradient.row(i) + j) * rule.gradient_scale);
        // NOLINTBEGIN(misc-const-correctness): each rule assigns only some of these.
        Vec<T> direction = g;
        Vec<T> first{};
        Vec<T> second{};
        Vec<T> divisor = splat<T>(1);
        // NOLINTEND(misc-const-correctness)
        if constexpr (Kind == UpdateKind::momentum) {
            first = fma(splat(rule.momentum), lanes.load(block.first.data + at), g);
            direction = rule.nesterov ? fma(splat(rule.momentum), first, g) : first;
        } else if constexpr (Kind == UpdateKind::adam) {
            first = fma(splat(rule.momentum), lanes.load(block.first.data + at),
                        g * rule.momentum_complement);
            second = fma(splat(rule.beta2), lanes.load(block.second.data + at),
                         g * rule.beta2_complement * g);
            divisor = adam_divisor(second, rule);
            direction = first / divisor;
        }
        Vec<T> next = fma(splat(-rule.rate), direction, w * rule.decay);
        if constexpr (MakesZeros) {
            const Vec<T> reach = rule.shrink_rate * rule.l1 / divisor;
            next -= at_most(at_least(next, -reach), reach);
            if (rule.keep_zeros) next = w == 0 ? w : next;
        }
        // Zero if the new weight and second moment are finite, and otherwise NaN.
        const Vec<T> fault = lanes.keep((Kind == UpdateKind::adam ? next + second : next) * T{0});
        if (lanes_with_bits<T>(to_bits(fault), kMagnitude<T>) != 0) [[unlikely]] {
            finite = false;
            next = fault == 0 ? next : w;
            if constexpr (Kind != UpdateKind::sgd)
                first = fault == 0 ? first : lanes.load(block.first.data + at);
            if constexpr (Kind == UpdateKind::adam)
                second = fault == 0 ? second : lanes.load(block.second.data + at);
        }
        lanes.store(block.weights.data + at, next);
        if constexpr (Kind != UpdateKind::sgd) lanes.store(block.first.data + at, first);
        if constexpr (Kind == UpdateKind::adam) lanes.store(block.second.data + at, second);
    });
    return finite;
}

template <class T, UpdateKind Kind>
bool update_by(const Trainable<T>& block, const Matrix<T>& gradient, const Update<T>& rule) {
    return rule.l1 > 0 || rule.keep_zeros ? update_by<T, Kind, true>(block, gradient, rule)
                                          : update_by<T, Kind, false>(block, gradient, rule);
}

template <class T>
bool update(const Trainable<T>& block, const Matrix<T>& gradient, const Update<T>& rule) {
    switch (rule.kind) {
        case UpdateKind::sgd:
            return update_by<T, UpdateKind::sgd>(block, gradient, rule);
        case UpdateKind::momentum:
            return update_by<T, UpdateKind::momentum>(block, gradient, rule);
        default:
            return update_by<T, UpdateKind::adam>(block, gradient, rule);
    }
}

// Calls body(down, across) for each vector's worth of groups.
template <class T, class Body>
PYMPL_INLINE void for_each_strip(const Matrix<T>& shape, bool groups_are_rows, Body body) {
    const Index count = groups_are_rows ? shape.rows : shape.columns;
    for (Index first = 0; first < count; first += kLanes<T>) {
        const Range groups{first, least(first + kLanes<T>, count)};
        body(groups_are_rows ? groups : Range{0, shape.rows},
             groups_are_rows ? Range{0, shape.columns} : groups);
    }
}

template <class T>
PYMPL_INLINE Vec<T> group_norms(Strip<T>& weights) {
    Vec<T> sum{};
    for (Index j = 0; j < weights.length(); ++j) sum = fma(weights.get(j), weights.get(j), sum);
    return sqrt(sum);
}

template <class T>
void limit_groups(const Matrix<T>& matrix, bool groups_are_rows, T limit) {
    for_each_strip(matrix, groups_are_rows, [&](Range down, Range across) {
        Strip<T> weights(matrix.block(down, across), groups_are_rows);
        const Vec<T> factor = limit / at_least(group_norms(weights), splat(limit));
        for (Index j = 0; j < weights.length(); ++j) weights.put(j, weights.get(j) * factor);
    });
}

// The group lasso's proximal step when weight j has a step size of its own, as under Adam. With
// reach t_j, it is w_j s / (s + t_j), where the new norm s solves sum (w_j / (s + t_j))^2 = 1, or
// is zero. Newton's method starts from a lower bound that is exact when all reaches are equal.
template <class T>
void shrink_groups(const Trainable<T>& block, bool groups_are_rows, const Update<T>& rule) {
    const Vec<T> strength = splat(rule.shrink_rate * rule.group_lasso);
    const bool adaptive = rule.kind == UpdateKind::adam;
    for_each_strip(block.weights, groups_are_rows, [&](Range down, Range across) {
        Strip<T> weights(block.weights.block(down, across), groups_are_rows);
        Strip<T> second(block.second.block(down, across), groups_are_rows);
        const auto reach = [&](Index j) PYMPL_LAMBDA {
            return adaptive ? strength / adam_divisor(second.get(j), rule) : strength;
        };
        Vec<T> longest{};
        for (Index j = 0; j < weights.length(); ++j) longest = at_least(longest, reach(j));
        Vec<T> norm = at_least(group_norms(weights) - longest, Vec<T>{});
        for (int round = 0; round < (adaptive ? 2 : 0); ++round) {
            Vec<T> sum{};
            Vec<T> descent{};
            for (Index j = 0; j < weights.length(); ++j) {
                const Vec<T> inverse = T{1} / (norm + reach(j));
                const Vec<T> ratio = weights.get(j) * inverse;
                sum = fma(ratio, ratio, sum);
                descent = fma(ratio * ratio, inverse, descent);
            }
            const Vec<T> step = sum * (sqrt(sum) - T{1}) / descent;
            norm = step * T{0} == 0 ? at_least(norm + step, Vec<T>{}) : norm;
        }
        for (Index j = 0; j < weights.length(); ++j) {
            const Vec<T> factor = norm / (norm + reach(j));
            weights.put(j, weights.get(j) * (factor <= 1 ? factor : splat<T>(1)));
        }
    });
}

}  // namespace
}  // namespace pympl
