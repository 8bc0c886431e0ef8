// Vectors of the width that this object is compiled for. The only file with intrinsics.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/matrix.hpp"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define PYMPL_UNROLL _Pragma("GCC unroll 32")
#define PYMPL_LAMBDA __attribute__((always_inline))

namespace pympl {
namespace {

#if defined(__AVX512F__)
#define PYMPL_X86(operation) _mm512_##operation
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
#define PYMPL_X86(operation) _mm256_##operation
constexpr int kVectorBytes = 32;
#elif defined(__SSE2__)
#define PYMPL_X86(operation) _mm_##operation
constexpr int kVectorBytes = 16;
#else
constexpr int kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / static_cast<int>(sizeof(T));
template <class T>
constexpr bool kSingle = std::is_same_v<T, float>;

template <class Element, int Lanes>
struct VectorOf {
    // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
    typedef Element Type __attribute__((vector_size(sizeof(Element) * Lanes)));
};

template <class T>
using Vec = typename VectorOf<T, kLanes<T>>::Type;
template <class T>
using Word = std::conditional_t<kSingle<T>, std::uint32_t, std::uint64_t>;
template <class T>
using Bits = typename VectorOf<Word<T>, kLanes<T>>::Type;
template <class V>
using Scalar = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class T>
constexpr Word<T> kMagnitude = ~Word<T>{0} >> 1U;

PYMPL_INLINE constexpr Index least(Index a, Index b) { return a < b ? a : b; }
PYMPL_INLINE constexpr Index most(Index a, Index b) { return a < b ? b : a; }

template <class V>
PYMPL_INLINE Bits<Scalar<V>> to_bits(V x) {
    return __builtin_bit_cast(Bits<Scalar<V>>, x);
}
template <class T>
PYMPL_INLINE Vec<T> from_bits(Bits<T> bits) {
    return __builtin_bit_cast(Vec<T>, bits);
}

template <class T>
PYMPL_INLINE Vec<T> splat(T value) {
    return value - Vec<T>{};
}
// Keeps every bit, which arithmetic on a pair of bfloat16 would not.
template <class T>
PYMPL_INLINE Vec<T> broadcast(const T* from) {
    Word<T> bits;
    __builtin_memcpy(&bits, from, sizeof bits);
    return from_bits<T>(Bits<T>{} + bits);
}
template <class T>
PYMPL_INLINE Vec<T> load(const T* from) {
    Vec<T> x;
    __builtin_memcpy(&x, static_cast<const void*>(from), sizeof x);
    return x;
}
// Not through memcpy, which the compiler must assume to overwrite everything.
template <class T>
PYMPL_INLINE void store(T* to, Vec<T> x) {
    // NOLINTNEXTLINE(modernize-use-using)
    typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
    *reinterpret_cast<Unaligned*>(to) = x;
}

// Stops the compiler from loading a value again for each use.
template <class V>
PYMPL_INLINE V in_register(V x) {
#if defined(__SSE2__)
    asm("" : "+v"(x));
#endif
    return x;
}

// 0, 1, 2, ...
template <class V>
PYMPL_INLINE V lane_numbers() {
    return []<int... Lane>(std::integer_sequence<int, Lane...>) PYMPL_LAMBDA {
        return V{static_cast<Scalar<V>>(Lane)...};
    }(std::make_integer_sequence<int, sizeof(V) / sizeof(Scalar<V>)>{});
}

// Access to a whole vector.
template <class T>
struct AllLanes {
    PYMPL_INLINE Vec<T> load(const T* from) const { return pympl::load(from); }
    PYMPL_INLINE void store(T* to, Vec<T> x) const { pympl::store(to, x); }
    [[nodiscard]] PYMPL_INLINE Vec<T> keep(Vec<T> x, Vec<T> /*other*/ = Vec<T>{}) const {
        return x;
    }
};

// Access to the first `count` lanes; the others read as zero.
template <class T>
struct FirstLanes {
    Index count;

    [[nodiscard]] PYMPL_INLINE auto mask() const {
        return lane_numbers<Vec<T>>() < static_cast<T>(count);
    }
    [[nodiscard]] PYMPL_INLINE Vec<T> keep(Vec<T> x, Vec<T> other = Vec<T>{}) const {
        return mask() ? x : other;
    }

    PYMPL_INLINE Vec<T> load(const T* from) const {
#if defined(__AVX512F__)
        if constexpr (kSingle<T>) return _mm512_maskz_loadu_ps((1U << count) - 1, from);
        else return _mm512_maskz_loadu_pd((1U << count) - 1, from);
#elif defined(__AVX2__)
        const auto lanes = __builtin_bit_cast(__m256i, mask());
        if constexpr (kSingle<T>) return _mm256_maskload_ps(from, lanes);
        else return _mm256_maskload_pd(from, lanes);
#else
        Vec<T> x{};
        PYMPL_UNROLL
        for (int lane = 0; lane < kLanes<T>; ++lane) {
            T value = 0;
            if (lane < count)
                __builtin_memcpy(&value, static_cast<const void*>(from + lane), sizeof value);
            x[lane] = value;
        }
        return x;
#endif
    }

    PYMPL_INLINE void store(T* to, Vec<T> x) const {
#if defined(__AVX512F__)
        if constexpr (kSingle<T>) _mm512_mask_storeu_ps(to, (1U << count) - 1, x);
        else _mm512_mask_storeu_pd(to, (1U << count) - 1, x);
#elif defined(__AVX2__)
        const auto lanes = __builtin_bit_cast(__m256i, mask());
        if constexpr (kSingle<T>) _mm256_maskstore_ps(to, lanes, x);
        else _mm256_maskstore_pd(to, lanes, x);
#else
        PYMPL_UNROLL
        for (int lane = 0; lane < kLanes<T>; ++lane) {
            if (lane < count) to[lane] = x[lane];
        }
#endif
    }
};

// Calls body(column, lanes) for each vector of a row of `count` elements.
template <class T, class Body>
PYMPL_INLINE void for_each_vector(Index count, Body body) {
    Index j = 0;
    for (; j + kLanes<T> <= count; j += kLanes<T>) body(j, AllLanes<T>{});
    if (j < count) body(j, FirstLanes<T>{count - j});
}

// Calls body(row, column, lanes) for each vector of a matrix.
template <class T, class Body>
PYMPL_INLINE void for_each_vector(Matrix<T> shape, Body body) {
    for (Index i = 0; i < shape.rows; ++i) {
        for_each_vector<T>(shape.columns,
                           [&](Index j, auto lanes) PYMPL_LAMBDA { body(i, j, lanes); });
    }
}

// Calls body(std::integral_constant<int, count>), for a count from 1 to Limit.
template <int Limit, class Body>
PYMPL_INLINE void with_constant(Index count, Body body) {
    if constexpr (Limit > 1) {
        if (count < Limit) return with_constant<Limit - 1>(count, body);
    }
    body(std::integral_constant<int, Limit>{});
}

// a * b + c. The build forbids contraction, so that what is fused does not depend on the compiler.
template <class V>
PYMPL_INLINE V fma(V a, V b, V c) {
#if defined(__FMA__)
    if constexpr (kSingle<Scalar<V>>) return PYMPL_X86(fmadd_ps)(a, b, c);
    else return PYMPL_X86(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
    if constexpr (kSingle<Scalar<V>>) return vfmaq_f32(c, a, b);
    else return vfmaq_f64(c, a, b);
#else
    return a * b + c;
#endif
}

template <class V>
PYMPL_INLINE V sqrt(V x) {
#if defined(__AVX512F__)
    // The unmasked forms trip GCC 12's warning about uninitialised values.
    if constexpr (kSingle<Scalar<V>>) return _mm512_maskz_sqrt_ps(0xffff, x);
    else return _mm512_maskz_sqrt_pd(0xff, x);
#elif defined(__SSE2__)
    if constexpr (kSingle<Scalar<V>>) return PYMPL_X86(sqrt_ps)(x);
    else return PYMPL_X86(sqrt_pd)(x);
#else
    for (int lane = 0; lane < kLanes<Scalar<V>>; ++lane) x[lane] = __builtin_sqrt(x[lane]);
    return x;
#endif
}

// One bit for each lane that shares a bit with `among`.
template <class T>
PYMPL_INLINE std::uint64_t lanes_with_bits(Bits<T> x, Word<T> among) {
#if defined(__AVX512F__)
    const auto lanes = __builtin_bit_cast(__m512i, x);
    const auto wanted = __builtin_bit_cast(__m512i, Bits<T>{} + among);
    if constexpr (kSingle<T>) return _mm512_test_epi32_mask(lanes, wanted);
    else return _mm512_test_epi64_mask(lanes, wanted);
#elif defined(__SSE2__)
    const auto found = __builtin_bit_cast(Vec<T>, (x & among) != 0);
    if constexpr (kSingle<T>) return static_cast<unsigned>(PYMPL_X86(movemask_ps)(found));
    else return static_cast<unsigned>(PYMPL_X86(movemask_pd)(found));
#else
    std::uint64_t found = 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) {
        found |= static_cast<std::uint64_t>((x[lane] & among) != 0) << lane;
    }
    return found;
#endif
}

template <class V>
PYMPL_INLINE V abs(V x) {
    return from_bits<Scalar<V>>(to_bits(x) & kMagnitude<Scalar<V>>);
}
// Both let a NaN in `x` through.
template <class V>
PYMPL_INLINE V at_least(V x, V floor) {
    return x < floor ? floor : x;
}
template <class V>
PYMPL_INLINE V at_most(V x, V ceiling) {
    return x > ceiling ? ceiling : x;
}

// Swaps the blocks of `Distance` lanes that lie off the diagonal of the two rows a and b.
template <int Distance, class V>
PYMPL_INLINE void butterfly(V& a, V& b) {
    constexpr int kCount = kLanes<Scalar<V>>;
    [&]<int... Lane>(std::integer_sequence<int, Lane...>) PYMPL_LAMBDA {
#if defined(__clang__)
#define PYMPL_SHUFFLE(lanes) __builtin_shufflevector(a, b, (lanes)...)
#else
#define PYMPL_SHUFFLE(lanes) __builtin_shuffle(a, b, Bits<Scalar<V>>{(lanes)...})
#endif
        const V upper = PYMPL_SHUFFLE((Lane & Distance) != 0 ? Lane - Distance + kCount : Lane);
        b = PYMPL_SHUFFLE((Lane & Distance) != 0 ? Lane + kCount : Lane + Distance);
        a = upper;
#undef PYMPL_SHUFFLE
    }(std::make_integer_sequence<int, kCount>{});
}

// Lane i of the result is the sum of all lanes of parts[i], for i < Count. Overwrites `parts`.
template <int Count, int Distance = 1, class V>
PYMPL_INLINE V sum_each(V* parts) {
    if constexpr (Distance == kLanes<Scalar<V>>) {
        return parts[0];
    } else {
        PYMPL_UNROLL
        for (int i = 0; i < Count; i += 2) {
            V a = parts[i];
            V b = parts[i + 1 < Count ? i + 1 : i];
            butterfly<Distance>(a, b);
            parts[i / 2] = a + b;
        }
        return sum_each<(Count + 1) / 2, 2 * Distance>(parts);
    }
}

template <class V>
PYMPL_INLINE Scalar<V> sum_lanes(V x) {
    return sum_each<1>(&x)[0];
}

// Adds the first `Count` lanes to as many values, touching no others.
template <int Count, class T>
PYMPL_INLINE void add_first_lanes(T* values, Vec<T> x) {
    typename VectorOf<T, Count>::Type sum;
    typename VectorOf<T, Count>::Type part;
    __builtin_memcpy(&sum, values, sizeof sum);
    __builtin_memcpy(&part, &x, sizeof part);
    sum += part;
    __builtin_memcpy(values, &sum, sizeof sum);
}

// In every lane.
template <int Distance = 1, class V>
PYMPL_INLINE V largest_lane(V x) {
    if constexpr (Distance == kLanes<Scalar<V>>) {
        return x;
    } else {
        V other = x;
        butterfly<Distance>(x, other);
        return largest_lane<2 * Distance>(at_least(x, other));
    }
}

// Sums that multiply elements.
template <class T>
struct PlainArithmetic {
    static constexpr Word<T> kNonzero = kMagnitude<T>;
    static constexpr Index kPacking = 1;

    PYMPL_INLINE static Vec<T> accumulate(Vec<T> a, Vec<T> b, Vec<T> sum) { return fma(a, b, sum); }
};

#if defined(__AVX512BF16__)
// Sums over pairs of bfloat16, each pair held in the bits of one float.
struct PairArithmetic {
    static constexpr Word<float> kNonzero = 0x7fff7fff;
    static constexpr Index kPacking = 2;

    PYMPL_INLINE static Vec<float> accumulate(Vec<float> a, Vec<float> b, Vec<float> sum) {
        return _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, a),
                                __builtin_bit_cast(__m512bh, b));
    }
    // (x0, x1), (x2, x3), ... of the 32 values in `low` and `high`.
    PYMPL_INLINE static Vec<float> pair_neighbours(Vec<float> low, Vec<float> high) {
        return __builtin_bit_cast(Vec<float>, _mm512_cvtne2ps_pbh(high, low));
    }
    // (upper0, lower0), (upper1, lower1), ...
    PYMPL_INLINE static Vec<float> pair_rows(Vec<float> upper, Vec<float> lower) {
        const auto order = lane_numbers<Bits<float>>() * 0x10001U + (16U << 16U);
        const auto halves = __builtin_bit_cast(__m512i, pair_neighbours(upper, lower));
        return __builtin_bit_cast(
            Vec<float>, _mm512_permutexvar_epi16(__builtin_bit_cast(__m512i, order), halves));
    }
};
#endif

}  // namespace
}  // namespace pympl
