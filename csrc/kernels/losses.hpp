// Each loss with its gradient and score, in one pass. Lanes are rows, so that one or two outputs
// fill the vectors as well as a thousand do.
#pragma once

#include "kernels/activations.hpp"
#include "kernels/transpose.hpp"

namespace pympl {
namespace {

// One output's share of a loss.
template <class T>
struct Term {
    Vec<T> loss;
    Vec<T> slope;
    Vec<T> score;
};

template <class V>
PYMPL_INLINE V one_where_positive(V x) {
    return x > 0 ? splat<Scalar<V>>(1) : V{};
}

template <class T>
PYMPL_INLINE Term<T> binary_cross_entropy(const LossTask<T>& task, Vec<T> z, Vec<T> y,
                                          Index output) {
    const Vec<T> soft = fma(splat(task.smoothing), T{0.5} - y, y);
    const Vec<T> positive = task.pos_weight == nullptr ? soft : soft * task.pos_weight[output];
    const Vec<T> negative = T{1} - soft;
    const Vec<T> e = exp(-abs(z));
    const Vec<T> tail = log1p_of_small(e);
    const Vec<T> surprise_if_true = at_most(at_least(-z, Vec<T>{}) + tail, splat(task.ceiling));
    const Vec<T> surprise_if_false = at_most(at_least(z, Vec<T>{}) + tail, splat(task.ceiling));
    const Vec<T> larger = T{1} / (T{1} + e);
    const Vec<T> p_true = z < 0 ? e * larger : larger;
    const Vec<T> p_false = z < 0 ? larger : e * larger;
    return {positive * surprise_if_true + negative * surprise_if_false,
            negative * p_true - positive * p_false,
            T{1} - abs(one_where_positive(z) - one_where_positive(y - T{0.5}))};
}

// The losses that are sums over independent outputs.
template <class T>
PYMPL_INLINE Term<T> separable_term(const LossTask<T>& task, Vec<T> z, Vec<T> y, Index output) {
    const Vec<T> error = z - y;
    const Vec<T> squared = error * error;
    switch (task.kind) {
        case LossKind::mse:
            return {T{0.5} * error * error, error, squared};
        case LossKind::mae:
            return {abs(error), one_where_positive(error) - one_where_positive(-error), squared};
        case LossKind::huber: {
            const Vec<T> slope = at_most(at_least(error, splat(-task.delta)), splat(task.delta));
            return {slope * (error - T{0.5} * slope), slope, squared};
        }
        case LossKind::poisson: {
            const Vec<T> rate = exp(z);
            return {rate - y * z, rate - y, (rate - y) * (rate - y)};
        }
        case LossKind::binary_cross_entropy:
            return binary_cross_entropy(task, z, y, output);
        case LossKind::perceptron: {
            const Vec<T> right = one_where_positive(y * z);
            return {at_least(-y * z, Vec<T>{}), (right - T{1}) * y, right};
        }
        default:
            return {y * z, y, squared};
    }
}

// One vector's worth of rows of a task.
template <class T>
struct LossRows {
    const LossTask<T>& task;
    Strip<T> outputs;
    Strip<T> targets;
    Strip<T> weights;
    Strip<T> gradient;
    Vec<T> loss{};
    Vec<T> score{};
    Vec<T> counted{};

    PYMPL_INLINE LossRows(const LossTask<T>& whole, Range rows)
        : task(whole),
          outputs(whole.outputs.slice(rows), true),
          targets(whole.targets.slice(rows), true),
          weights(whole.weights.slice(rows), true),
          gradient(whole.gradient.slice(rows), true) {}

    PYMPL_INLINE Vec<T> weight(Index output) {
        const Vec<T> value = task.weights.data == nullptr ? splat<T>(1) : weights.get(output);
        counted = value != 0 ? splat<T>(1) : counted;
        return value;
    }
};

// Nothing counts where the weight is zero, not even an overflow.
template <class V>
PYMPL_INLINE V weighted(V weight, V x) {
    return weight != 0 ? weight * x : V{};
}

template <class T>
PYMPL_INLINE void separable_loss(LossRows<T>& rows) {
    const LossTask<T>& task = rows.task;
    for (Index j = 0; j < task.outputs.columns; ++j) {
        const Vec<T> z = rows.outputs.get(j);
        const Term<T> term = separable_term(task, z, rows.targets.get(j), j);
        const Vec<T> weight = rows.weight(j);
        rows.loss += weighted(weight, term.loss);
        rows.score += term.score;
        if (task.gradient.data != nullptr)
            rows.gradient.put(j, weighted(weight, term.slope) * task.scale);
    }
    rows.score /= static_cast<T>(task.outputs.columns);
}

// The largest value along a strip, and where it first stands.
template <class T>
struct Peak {
    Vec<T> value;
    Vec<T> place{};

    PYMPL_INLINE explicit Peak(Strip<T>& strip) : value(strip.get(0)) {
        for (Index j = 1; j < strip.length(); ++j) {
            const Vec<T> x = strip.get(j);
            place = x > value ? splat(static_cast<T>(j)) : place;
            value = at_least(value, x);
        }
    }
};

template <class T>
PYMPL_INLINE Vec<T> sum_of_exponentials(Strip<T>& outputs, Vec<T> peak) {
    Vec<T> sum{};
    for (Index j = 0; j < outputs.length(); ++j) sum += exp(outputs.get(j) - peak);
    return sum;
}

template <class T>
PYMPL_INLINE void cross_entropy(LossRows<T>& rows) {
    const LossTask<T>& task = rows.task;
    const Index classes = task.outputs.columns;
    const Vec<T> uniform = splat(T{1} / static_cast<T>(classes));
    const auto target = [&](Index j) PYMPL_LAMBDA {
        const Vec<T> y = rows.targets.get(j);
        return rows.weight(j) * fma(splat(task.smoothing), uniform - y, y);
    };
    const Peak<T> predicted(rows.outputs);
    rows.score = predicted.place == Peak<T>(rows.targets).place ? splat<T>(1) : Vec<T>{};
    const Vec<T> sum = sum_of_exponentials(rows.outputs, predicted.value);
    // Multiplying by zero carries a NaN, which `log` would not.
    const Vec<T> log_sum = log(sum) + sum * T{0};
    Vec<T> mass{};
    for (Index j = 0; j < classes; ++j) {
        const Vec<T> surprise = predicted.value - rows.outputs.get(j) + log_sum;
        const Vec<T> y = target(j);
        rows.loss += weighted(y, at_most(surprise, splat(task.ceiling)));
        mass += y;
    }
    if (task.gradient.data == nullptr) return;
    const Vec<T> share = mass / sum;
    for (Index j = 0; j < classes; ++j) {
        rows.gradient.put(
            j, (exp(rows.outputs.get(j) - predicted.value) * share - target(j)) * task.scale);
    }
}

template <class T>
void loss(const LossTask<T>& task) {
    for (Index top = 0; top < task.outputs.rows; top += kLanes<T>) {
        const FirstLanes<T> lanes{least(kLanes<T>, task.outputs.rows - top)};
        LossRows<T> rows(task, {top, top + lanes.count});
        if (task.kind == LossKind::cross_entropy) cross_entropy(rows);
        else separable_loss(rows);
        lanes.store(task.tallies.row(0) + top, rows.loss);
        lanes.store(task.tallies.row(1) + top, weighted(rows.counted, rows.score));
        lanes.store(task.tallies.row(2) + top, rows.counted);
    }
}

template <class T>
void softmax(const Matrix<T>& out, const Matrix<T>& in) {
    for (Index top = 0; top < in.rows; top += kLanes<T>) {
        const Range rows{top, least(top + kLanes<T>, in.rows)};
        Strip<T> logits(in.slice(rows), true);
        Strip<T> probabilities(out.slice(rows), true);
        const Vec<T> peak = Peak<T>(logits).value;
        const Vec<T> sum = sum_of_exponentials(logits, peak);
        for (Index j = 0; j < in.columns; ++j)
            probabilities.put(j, exp(logits.get(j) - peak) / sum);
    }
}

}  // namespace
}  // namespace pympl
