// Views shared by the kernels and the engine.
#pragma once

#include <cstddef>
#include <cstdint>

// Code that several instruction sets compile must never exist out of line: the linker would keep
// one copy for all of them.
#define PYMPL_INLINE [[gnu::always_inline]] inline

namespace pympl {

using Index = std::int64_t;

inline constexpr Index kLineBytes = 64;
template <class T>
inline constexpr Index kLine = kLineBytes / static_cast<Index>(sizeof(T));

PYMPL_INLINE constexpr Index ceil_div(Index count, Index unit) { return (count + unit - 1) / unit; }

struct Range {
    Index begin = 0;
    Index end = 0;

    [[nodiscard]] PYMPL_INLINE Index size() const { return end - begin; }
};

// The `part`th of `parts` nearly equal pieces of [0, count), cut at multiples of `unit`.
PYMPL_INLINE Range split(Index count, Index parts, Index part, Index unit = 1) {
    if (parts == 1) return {0, count};
    const Index units = ceil_div(count, unit);
    const Index begin = units * part / parts * unit;
    const Index end = units * (part + 1) / parts * unit;
    return {begin < count ? begin : count, end < count ? end : count};
}

// Row-major. A stride of zero repeats one row; null data means "absent".
template <class T>
struct Matrix {
    T* data;
    Index rows;
    Index columns;
    Index stride;

    [[nodiscard]] PYMPL_INLINE T* row(Index i) const { return data + i * stride; }
    [[nodiscard]] PYMPL_INLINE Matrix block(Range down, Range across) const {
        return {data == nullptr ? nullptr : row(down.begin) + across.begin, down.size(),
                across.size(), stride};
    }
    [[nodiscard]] PYMPL_INLINE Matrix slice(Range down) const { return block(down, {0, columns}); }
    [[nodiscard]] PYMPL_INLINE Matrix repeated(Index count) const {
        return {data, count, columns, 0};
    }
};

enum class Dtype : std::uint8_t { f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64 };

// A caller's array: any dtype, strides and alignment.
struct Source {
    const std::byte* data;
    Index rows;
    Index columns;
    Index row_bytes;
    Index column_bytes;
    Dtype dtype;
};

// Row i has counts[i] entries, from i * stride on, in ascending columns.
template <class T>
struct SparseRows {
    T* values;
    std::int32_t* columns;
    std::int32_t* counts;
    Index rows;
    Index stride;

    [[nodiscard]] PYMPL_INLINE SparseRows slice(Range down) const {
        return {values + down.begin * stride, columns + down.begin * stride, counts + down.begin,
                down.size(), stride};
    }
};

// Counter-based random bits (the SplitMix64 finaliser): a key and a counter give the next key.
PYMPL_INLINE constexpr std::uint64_t derive_key(std::uint64_t key, Index counter) {
    std::uint64_t x = key + (static_cast<std::uint64_t>(counter) + 1) * 0x9e3779b97f4a7c15ULL;
    x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27U)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31U);
}

}  // namespace pympl
