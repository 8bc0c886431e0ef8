// Each loss with its gradient and score.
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
                                          Vec<T> pos_weight) {
    const Vec<T> soft = fma(splat(task.smoothing), T{0.5} - y, y);
    const Vec<T> positive = soft * pos_weight;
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
PYMPL_INLINE Term<T> separable_term(const LossTask<T>& task, Vec<T> z, Vec<T> y,
                                    Vec<T> pos_weight) {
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
            return binary_cross_entropy(task, z, y, pos_weight);
        case LossKind::perceptron: {
            const Vec<T> right = one_where_positive(y * z);
            return {at_least(-y * z, Vec<T>{}), (right - T{1}) * y, right};
        }
        default:
            return {y * z, y, squared};
    }
}

// Nothing counts where the weight is zero, not even an overflow.
template <class V>
PYMPL_INLINE V weighted(V weight, V x) {
    return weight != 0 ? weight * x : V{};
}

template <class T>
struct RowTallies {
    Vec<T> loss{};
    Vec<T> score{};
    Vec<T> counted{};  // positive if some weight is not zero
};

// The operands of a loss as runs of vectors. With `Along`, they are one row, and each lane of a
// result is that row's. Otherwise vector j holds output j of several rows, one in each lane, so
// that a few outputs fill the vectors as well as many do.
template <class T, bool Along>
struct LossRows {
    Index outputs;
    const T* z;
    const T* y;
    const T* weights;  // may be null
    T* gradient;       // may be null

    template <class Body>
    PYMPL_INLINE void for_each(Body body) const {
        for_each_vector<T>(Along ? outputs : outputs * kLanes<T>, body);
    }
    [[nodiscard]] PYMPL_INLINE static Vec<T> output_numbers(Index at) {
        return Along ? lane_numbers<Vec<T>>() + static_cast<T>(at)
                     : splat(static_cast<T>(Index{at / kLanes<T>}));
    }
    PYMPL_INLINE static Vec<T> by_output(const T* values, Index at, auto lanes) {
        return Along ? lanes.load(values + at) : broadcast(values + at / kLanes<T>);
    }
    PYMPL_INLINE Vec<T> weight(Index at, auto lanes) const {
        return weights == nullptr ? lanes.keep(splat<T>(1)) : lanes.load(weights + at);
    }
    [[nodiscard]] PYMPL_INLINE static Vec<T> total(Vec<T> x) {
        return Along ? splat(sum_lanes(x)) : x;
    }
    [[nodiscard]] PYMPL_INLINE static Vec<T> largest(Vec<T> x) {
        return Along ? largest_lane(x) : x;
    }
};

template <class T, bool Along>
PYMPL_INLINE RowTallies<T> separable_loss(const LossTask<T>& task, const LossRows<T, Along> rows) {
    RowTallies<T> sums;
    rows.for_each([&](Index at, auto lanes) PYMPL_LAMBDA {
        const Vec<T> pos_weight =
            task.pos_weight == nullptr ? splat<T>(1) : rows.by_output(task.pos_weight, at, lanes);
        const Term<T> term =
            separable_term(task, lanes.load(rows.z + at), lanes.load(rows.y + at), pos_weight);
        const Vec<T> weight = rows.weight(at, lanes);
        sums.loss += weighted(weight, term.loss);
        sums.score += lanes.keep(term.score);
        sums.counted += abs(weight);
        if (rows.gradient != nullptr)
            lanes.store(rows.gradient + at, weighted(weight, term.slope) * task.scale);
    });
    return {rows.total(sums.loss), rows.total(sums.score) / static_cast<T>(rows.outputs),
            rows.total(sums.counted)};
}

// The largest of a row's values, and the first output that has it.
template <class T>
struct Peak {
    static constexpr T kInfinity = __builtin_inf();

    Vec<T> value = splat(-kInfinity);
    Vec<T> place{};

    template <bool Along>
    PYMPL_INLINE Peak(const LossRows<T, Along>& rows, const T* values) {
        rows.for_each([&](Index at, auto lanes) PYMPL_LAMBDA {
            const Vec<T> x = lanes.keep(lanes.load(values + at), value);
            place = x > value ? rows.output_numbers(at) : place;
            value = at_least(value, x);
        });
        const Vec<T> own = value;
        value = rows.largest(own);
        place = -rows.largest(own == value ? -place : splat(-kInfinity));
    }
};

// Also leaves each e^(z - peak) in the gradient.
template <class T, bool Along>
PYMPL_INLINE Vec<T> sum_of_exponentials(const LossRows<T, Along>& rows, Vec<T> peak) {
    Vec<T> sum{};
    rows.for_each([&](Index at, auto lanes) PYMPL_LAMBDA {
        const Vec<T> e = exp(lanes.load(rows.z + at) - peak);
        if (rows.gradient != nullptr) lanes.store(rows.gradient + at, e);
        sum += lanes.keep(e);
    });
    return rows.total(sum);
}

template <class T, bool Along>
PYMPL_INLINE RowTallies<T> cross_entropy(const LossTask<T>& task, const LossRows<T, Along> rows) {
    const Vec<T> uniform = splat(T{1} / static_cast<T>(rows.outputs));
    const auto target = [&](Index at, auto lanes) PYMPL_LAMBDA {
        const Vec<T> y = lanes.load(rows.y + at);
        return rows.weight(at, lanes) * fma(splat(task.smoothing), uniform - y, y);
    };
    const Peak<T> predicted(rows, rows.z);
    const Vec<T> sum = sum_of_exponentials(rows, predicted.value);
    // Multiplying by zero carries a NaN, which `log` would not.
    const Vec<T> log_sum = log(sum) + sum * T{0};
    RowTallies<T> sums;
    Vec<T> mass{};
    rows.for_each([&](Index at, auto lanes) PYMPL_LAMBDA {
        const Vec<T> surprise = predicted.value - lanes.load(rows.z + at) + log_sum;
        sums.loss += weighted(target(at, lanes), at_most(surprise, splat(task.ceiling)));
        sums.counted += abs(rows.weight(at, lanes));
        mass += target(at, lanes);
    });
    if (rows.gradient != nullptr) {
        const Vec<T> share = rows.total(mass) / sum;
        rows.for_each([&](Index at, auto lanes) PYMPL_LAMBDA {
            lanes.store(rows.gradient + at,
                        (lanes.load(rows.gradient + at) * share - target(at, lanes)) * task.scale);
        });
    }
    return {rows.total(sums.loss),
            predicted.place == Peak<T>(rows, rows.y).place ? splat<T>(1) : Vec<T>{},
            rows.total(sums.counted)};
}

// Calls body(LossRows, the rows that they are) for all rows of these matrices.
template <class T, class Body>
PYMPL_INLINE void for_each_loss_rows(const Matrix<T> z, const Matrix<T> y, const Matrix<T> weights,
                                     const Matrix<T> gradient, Body body) {
    constexpr Index kFewOutputs = 32;
    if (z.columns > kFewOutputs) {
        for (Index i = 0; i < z.rows; ++i) {
            const Range row{i, i + 1};
            body(LossRows<T, true>{z.columns, z.row(i), y.slice(row).data, weights.slice(row).data,
                                   gradient.slice(row).data},
                 row);
        }
        return;
    }
    alignas(kLineBytes) T turned[4][kFewOutputs * kLanes<T>];
    for (Index top = 0; top < z.rows; top += kLanes<T>) {
        const Range rows{top, least(top + kLanes<T>, z.rows)};
        const auto turn = [&](const Matrix<T>& matrix, T* memory) -> T* {
            if (matrix.data == nullptr) return nullptr;
            transpose<T>({memory, z.columns, kLanes<T>, kLanes<T>}, matrix.slice(rows));
            return memory;
        };
        T* result = gradient.data == nullptr ? nullptr : turned[3];
        body(LossRows<T, false>{z.columns, turn(z, turned[0]), turn(y, turned[1]),
                                turn(weights, turned[2]), result},
             rows);
        if (result != nullptr)
            transpose<T>(gradient.slice(rows), {result, z.columns, rows.size(), kLanes<T>});
    }
}

template <class T>
void loss(const LossTask<T>& shared) {
    const LossTask<T> task = shared;
    for_each_loss_rows(task.outputs, task.targets, task.weights, task.gradient,
                       [&](const auto rows, Range numbers) {
                           const RowTallies<T> sums = task.kind == LossKind::cross_entropy
                                                          ? cross_entropy(task, rows)
                                                          : separable_loss(task, rows);
                           const Vec<T> counted = one_where_positive(sums.counted);
                           const FirstLanes<T> lanes{numbers.size()};
                           lanes.store(task.tallies.row(0) + numbers.begin, sums.loss);
                           lanes.store(task.tallies.row(1) + numbers.begin,
                                       weighted(counted, sums.score));
                           lanes.store(task.tallies.row(2) + numbers.begin, counted);
                       });
}

template <class T>
void softmax(const Matrix<T>& out, const Matrix<T>& in) {
    for_each_loss_rows<T>(in, {}, {}, out, [](const auto rows, Range /*numbers*/) {
        const Vec<T> sum = sum_of_exponentials(rows, Peak<T>(rows, rows.z).value);
        rows.for_each([&](Index at, auto lanes) PYMPL_LAMBDA {
            lanes.store(rows.gradient + at, lanes.load(rows.gradient + at) / sum);
        });
    });
}

}  // namespace
}  // namespace pympl
