// Periodic embeddings, vectorised along the waves of one feature.
#pragma once

#include "kernels/elementwise.hpp"
#include "kernels/math.hpp"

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

template <class T>
void periodic(const Matrix<T>& out, const Matrix<T>& in, const Waves<T>& waves) {
    clear(out);
    for_each_wave(in, waves, [=](Index i, Index f, Index j, auto lanes, auto wave) PYMPL_LAMBDA {
        for (Index c = f * waves.width; c < (f + 1) * waves.width; ++c)
            out.row(i)[c] += sum_lanes(wave.cosine * lanes.load(waves.weights.row(c) + j));
    });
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
