// Periodic embeddings and their gradients.
#pragma once

#include "kernels/kernels.hpp"
#include "kernels/math.hpp"
#include "kernels/transpose.hpp"

namespace pympl {
namespace {

// Calls body(row, feature, column, lanes, sine and cosine) for each vector of waves, with rows in
// ascending order.
template <class T, class Body>
PYMPL_INLINE void for_each_wave(const Matrix<T> in, const Waves<T> waves, Body body) {
    for (Index f = 0; f < in.columns; ++f) {
        for_each_vector<T>(waves.frequencies.columns, [&](Index j, auto lanes) PYMPL_LAMBDA {
            const Vec<T> frequency = lanes.load(waves.frequencies.row(f) + j);
            const Vec<T> phase = lanes.load(waves.phases.row(f) + j);
            for (Index i = 0; i < in.rows; ++i)
                body(i, f, j, lanes, sincos_of_turns(fma(frequency, splat(in.row(i)[f]), phase)));
        });
    }
}

// The derivative by some phases of feature f, from that by one row's results.
template <class T, class Lanes>
PYMPL_INLINE Vec<T> phase_slopes(const Waves<T>& waves, const T* incoming, Index f, Index j,
                                 Lanes lanes, Vec<T> sine) {
    Vec<T> sum{};
    for (Index c = f * waves.width; c < (f + 1) * waves.width; ++c)
        sum = fma(splat(incoming[c]), lanes.load(waves.weights.row(c) + j), sum);
    return sum * sine * static_cast<T>(-2 * kPi);
}

// `Count` curves of feature f from curve `first`, for the rows in the lanes of x.
template <int Count, class T>
PYMPL_INLINE void put_curves(Strip<T>& out, Vec<T> x, const Waves<T>& waves, Index f, Index first) {
    Vec<T> sums[Count]{};
    for (Index j = 0; j < waves.frequencies.columns; ++j) {
        const Vec<T> turns =
            fma(splat(waves.frequencies.row(f)[j]), x, splat(waves.phases.row(f)[j]));
        const Vec<T> cosine = sincos_of_turns(turns).cosine;
        PYMPL_UNROLL
        for (int c = 0; c < Count; ++c)
            sums[c] = fma(splat(waves.weights.row(first + c)[j]), cosine, sums[c]);
    }
    PYMPL_UNROLL
    for (int c = 0; c < Count; ++c) out.put(first + c, sums[c]);
}

// The lanes are rows here, so that the sum over the waves needs no shuffling.
template <class T>
void periodic(const Matrix<T>& out, const Matrix<T>& in, const Waves<T>& all) {
    constexpr int kCurvesAtOnce = 4;
    const Waves<T> waves = all;
    for (Index top = 0; top < in.rows; top += kLanes<T>) {
        const Range rows{top, least(top + kLanes<T>, in.rows)};
        Strip<T> features(in.slice(rows), true);
        Strip<T> curves(out.slice(rows), true);
        for (Index f = 0; f < in.columns; ++f) {
            const Vec<T> x = features.get(f);
            const Index end = (f + 1) * waves.width;
            for (Index c = f * waves.width; c < end; c += kCurvesAtOnce) {
                with_constant<kCurvesAtOnce>(end - c, [&](auto count) PYMPL_LAMBDA {
                    put_curves<count>(curves, x, waves, f, c);
                });
            }
        }
    }
}

template <class T>
void periodic_backward(const Matrix<T>& out, const Matrix<T>& incoming, const Matrix<T>& in,
                       const Waves<T>& waves) {
    for_each_wave(in, waves, [=](Index i, Index f, Index j, auto lanes, auto wave) PYMPL_LAMBDA {
        out.row(i)[f] += sum_lanes(phase_slopes(waves, incoming.row(i), f, j, lanes, wave.sine) *
                                   lanes.load(waves.frequencies.row(f) + j));
    });
}

template <class T>
void periodic_gradients(const Waves<T>& sums, const Matrix<T>& incoming, const Matrix<T>& in,
                        const Waves<T>& waves) {
    for_each_wave(in, waves, [=](Index i, Index f, Index j, auto lanes, auto wave) PYMPL_LAMBDA {
        const auto add = [&](T* sum, T factor, Vec<T> term) PYMPL_LAMBDA {
            lanes.store(sum + j, fma(splat(factor), term, lanes.load(sum + j)));
        };
        const Vec<T> slopes = phase_slopes(waves, incoming.row(i), f, j, lanes, wave.sine);
        add(sums.frequencies.row(f), in.row(i)[f], slopes);
        add(sums.phases.row(f), 1, slopes);
        for (Index c = f * waves.width; c < (f + 1) * waves.width; ++c)
            add(sums.weights.row(c), incoming.row(i)[c], wave.cosine);
    });
}

}  // namespace
}  // namespace pympl
