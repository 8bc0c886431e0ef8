// Elementary functions on vectors, by range reduction and Taylor series, to a few roundings.
#pragma once

#include "kernels/simd.hpp"

namespace pympl {
namespace {

template <class T>
constexpr int kMantissaBits = kSingle<T> ? 23 : 52;
template <class T>
constexpr Word<T> kExponentBias = kSingle<T> ? 127 : 1023;
// Adding this rounds to an integer, and leaves the integer in the low bits.
template <class T>
constexpr T kRounder = static_cast<T>(Word<T>{3} << (kMantissaBits<T> - 1));

constexpr double kLn2 = 0.693147180559945309417;
constexpr double kPi = 3.14159265358979323846;

constexpr double inverse_factorial(int n) { return n == 0 ? 1.0 : inverse_factorial(n - 1) / n; }

enum class Terms : std::uint8_t { factorials, reciprocals };

// c(First) + x c(First + Step) + x^2 c(First + 2 Step) + ..., up to c(Last), where c(n) is 1 / n!
// or 1 / n.
template <Terms Kind, int First, int Step, int Last, class V>
PYMPL_INLINE V series(V x) {
    constexpr auto kCoefficient =
        static_cast<Scalar<V>>(Kind == Terms::factorials ? inverse_factorial(First) : 1.0 / First);
    if constexpr (First + Step > Last) return splat(kCoefficient);
    else return fma(series<Kind, First + Step, Step, Last>(x), x, splat(kCoefficient));
}

// e^x = 2^power * (1 + excess)
template <class T>
struct Exponential {
    Bits<T> power;
    Vec<T> excess;

    PYMPL_INLINE explicit Exponential(Vec<T> x) {
        // ln 2 in two parts; the first is short enough to multiply exactly.
        constexpr double kHigh = kSingle<T> ? 0x1.63p-1 : 0x1.62e42feep-1;
        constexpr double kLow = kSingle<T> ? kLn2 - kHigh : 1.90821492927058770002e-10;
        const Vec<T> rounded = fma(x, splat<T>(1 / kLn2), splat(kRounder<T>));
        const Vec<T> n = rounded - kRounder<T>;
        const Vec<T> r = fma(n, splat<T>(-kLow), fma(n, splat<T>(-kHigh), x));
        power = to_bits(rounded);
        excess = fma(series<Terms::factorials, 2, 1, (kSingle<T> ? 7 : 13)>(r), r * r, r);
    }
    // 2^(power - less)
    [[nodiscard]] PYMPL_INLINE Vec<T> scale(Word<T> less) const {
        return from_bits<T>((power + (kExponentBias<T> - less)) << kMantissaBits<T>);
    }
};

template <class V>
PYMPL_INLINE V exp(V x) {
    using T = Scalar<V>;
    // The bounds make the scale exactly zero and infinity.
    const V bounded = at_most(at_least(x, splat<T>(kSingle<T> ? -87.4 : -708.4)),
                              splat<T>(kSingle<T> ? 89.4 : 710.5));
    const Exponential<T> e(bounded);
    return fma(e.excess, splat<T>(2), splat<T>(2)) * e.scale(1);
}

// e^x - 1 for x <= 0.
template <class V>
PYMPL_INLINE V expm1_of_negative(V x) {
    using T = Scalar<V>;
    const Exponential<T> e(at_least(x, splat<T>(-80)));
    const V scale = e.scale(0);
    return fma(scale, e.excess, scale - T{1});
}

// ln(1 + x) for -1/2 <= x <= 1, as 2 artanh(x / (2 + x)).
template <class V>
PYMPL_INLINE V log1p_of_small(V x) {
    using T = Scalar<V>;
    const V s = x / (x + T{2});
    return (s + s) * series<Terms::reciprocals, 1, 2, (kSingle<T> ? 15 : 33)>(s * s);
}

// ln x for finite, normal x > 0.
template <class V>
PYMPL_INLINE V log(V x) {
    using T = Scalar<V>;
    // x = 2^n * m with m in [3/4, 3/2), so that nothing cancels near 1.
    const auto biased = (to_bits(x) + (Word<T>{1} << (kMantissaBits<T> - 1))) >> kMantissaBits<T>;
    const V m = from_bits<T>(to_bits(x) - ((biased - kExponentBias<T>) << kMantissaBits<T>));
    const V n = from_bits<T>(to_bits(splat(kRounder<T>)) + biased) -
                (kRounder<T> + static_cast<T>(kExponentBias<T>));
    return fma(n, splat<T>(kLn2), log1p_of_small(m - T{1}));
}

template <class V>
struct SineAndCosine {
    V sine;
    V cosine;
};

// Of the angle 2 pi * turns, for |turns| < 2^22.
template <class V>
PYMPL_INLINE SineAndCosine<V> sincos_of_turns(V turns) {
    using T = Scalar<V>;
    const V half = (turns - ((turns + kRounder<T>)-kRounder<T>)) * static_cast<T>(kPi);
    const V x = -(half * half);
    constexpr int kDegree = kSingle<T> ? 12 : 22;
    const V sine = half * series<Terms::factorials, 1, 2, kDegree>(x);
    const V cosine = fma(x, series<Terms::factorials, 2, 2, kDegree>(x), splat<T>(1));
    return {(sine + sine) * cosine, fma(sine * T{-2}, sine, splat<T>(1))};
}

}  // namespace
}  // namespace pympl
