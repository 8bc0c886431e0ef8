// Each activation is one functor from z to its value and slope, and one line in the table below.
#pragma once

#include "kernels/kernels.hpp"
#include "kernels/math.hpp"

namespace pympl {
namespace {

template <class T>
struct Point {
    Vec<T> value;
    Vec<T> slope;
};

template <class T>
struct Identity {
    PYMPL_INLINE static Point<T> at(Vec<T> z, T /*alpha*/) { return {z, splat<T>(1)}; }
};

template <class T>
struct Relu {
    PYMPL_INLINE static Point<T> at(Vec<T> z, T /*alpha*/) {
        return {z <= 0 ? Vec<T>{} : z, z <= 0 ? Vec<T>{} : splat<T>(1)};
    }
};

template <class T>
struct LeakyRelu {
    PYMPL_INLINE static Point<T> at(Vec<T> z, T alpha) {
        const Vec<T> slope = z > 0 ? splat<T>(1) : splat(alpha);
        return {z * slope, slope};
    }
};

template <class T>
struct Sigmoid {
    PYMPL_INLINE static Point<T> at(Vec<T> z, T /*alpha*/) {
        const Vec<T> e = exp(-abs(z));
        const Vec<T> larger = T{1} / (T{1} + e);
        const Vec<T> smaller = e * larger;
        return {z < 0 ? smaller : larger, smaller * larger};
    }
};

template <class T>
struct Tanh {
    PYMPL_INLINE static Point<T> at(Vec<T> z, T /*alpha*/) {
        const Vec<T> e = expm1_of_negative(abs(z) * T{-2});
        const Vec<T> size = e / (T{-2} - e);
        return {z < 0 ? -size : size, fma(-size, size, splat<T>(1))};
    }
};

template <class T>
struct Elu {
    PYMPL_INLINE static Point<T> at(Vec<T> z, T alpha) {
        const Vec<T> below = alpha * expm1_of_negative(at_most(z, Vec<T>{}));
        return {z > 0 ? z : below, z > 0 ? splat<T>(1) : below + alpha};
    }
};

template <class T>
struct Selu {
    PYMPL_INLINE static Point<T> at(Vec<T> z, T /*alpha*/) {
        constexpr auto kScale = static_cast<T>(1.0507009873554804934);
        const Point<T> elu = Elu<T>::at(z, static_cast<T>(1.6732632423543772848));
        return {kScale * elu.value, kScale * elu.slope};
    }
};

// z tanh(ln(1 + e^z)), which is z n / (n + 2) with n = e^z (e^z + 2).
template <class T>
struct Mish {
    PYMPL_INLINE static Point<T> at(Vec<T> z, T /*alpha*/) {
        const Vec<T> bounded = at_most(z, splat<T>(22));
        const Vec<T> e = exp(bounded);
        const Vec<T> n = e * (e + T{2});
        const Vec<T> inverse = T{1} / (n + T{2});
        const Vec<T> gate = at_most(n * inverse, splat<T>(1));
        const Vec<T> gate_slope = T{4} * (e * inverse) * ((e + T{1}) * inverse);
        return {z * gate, fma(bounded, gate_slope, gate)};
    }
};

// Replaces each value by point(z, row, column).value, and keeps the slopes if they are wanted.
template <class T, class Function>
PYMPL_INLINE void apply_pointwise(Matrix<T> values, Matrix<T> slopes, bool chain, Function point) {
    if (slopes.data == nullptr) {
        for_each_vector(values, [&](Index i, Index j, auto lanes) PYMPL_LAMBDA {
            lanes.store(values.row(i) + j, point(lanes.load(values.row(i) + j), i, j).value);
        });
        return;
    }
    for_each_vector(values, [&](Index i, Index j, auto lanes) PYMPL_LAMBDA {
        const Point<T> result = point(lanes.load(values.row(i) + j), i, j);
        T* slope = slopes.row(i) + j;
        lanes.store(values.row(i) + j, result.value);
        lanes.store(slope, chain ? result.slope * lanes.load(slope) : result.slope);
    });
}

template <class T, template <class> class Function>
void activate(const Matrix<T>& values, const Matrix<T>& slopes, bool chain, T alpha) {
    apply_pointwise(values, slopes, chain, [alpha](Vec<T> z, Index, Index) PYMPL_LAMBDA {
        return Function<T>::at(z, alpha);
    });
}

template <class T>
constexpr Activation<T> kActivations[] = {
    {"identity", activate<T, Identity>},
    {"relu", activate<T, Relu>},
    {"leaky_relu", activate<T, LeakyRelu>},
    {"sigmoid", activate<T, Sigmoid>},
    {"tanh", activate<T, Tanh>},
    {"elu", activate<T, Elu>},
    {"selu", activate<T, Selu>},
    {"mish", activate<T, Mish>},
};

}  // namespace
}  // namespace pympl
