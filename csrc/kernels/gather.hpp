// From the caller's arrays into the workspace.
#pragma once

#include "kernels/elementwise.hpp"

namespace pympl {
namespace {

struct Half {
    std::uint16_t bits;

    PYMPL_INLINE explicit operator float() const {
        const std::uint32_t exponent = (bits >> 10U) & 31U;
        const std::uint32_t mantissa = bits & 1023U;
        const std::uint32_t rebased = exponent == 31 ? 255 : exponent + 112;
        const float size = exponent == 0
                               ? static_cast<float>(mantissa) * 0x1p-24F
                               : __builtin_bit_cast(float, rebased << 23U | mantissa << 13U);
        return (bits >> 15U) != 0 ? -size : size;
    }
};

template <class T, class Stored>
PYMPL_INLINE T read(const std::byte* from) {
    Stored value;
    __builtin_memcpy(&value, from, sizeof value);
    if constexpr (std::is_same_v<Stored, Half>) return static_cast<float>(value);
    else return static_cast<T>(value);
}

template <class T, class Stored>
void gather_from(const Matrix<T>& matrix, const Source& array, const Index* rows) {
    const Matrix<T> out = matrix;
    const Source source = array;
    constexpr auto kSize = static_cast<Index>(sizeof(Stored));
    const bool contiguous = source.column_bytes == kSize;
    if (out.columns == 1) {
        for (Index i = 0; i < out.rows; ++i)
            *out.row(i) = read<T, Stored>(source.data + rows[i] * source.row_bytes);
        return;
    }
    // Shuffled rows defeat the hardware's prefetching.
    const Index row_bytes = least(out.columns * kSize, 4096);
    const Index lead = 1 + 2048 / (row_bytes + kLineBytes);
    for (Index i = 0; i < out.rows; ++i) {
        const std::byte* __restrict from = source.data + rows[i] * source.row_bytes;
        T* __restrict to = out.row(i);
        if (!contiguous) {
            for (Index j = 0; j < out.columns; ++j)
                to[j] = read<T, Stored>(from + j * source.column_bytes);
            continue;
        }
        if (i + lead < out.rows) {
            const std::byte* later = source.data + rows[i + lead] * source.row_bytes;
            for (Index at = 0; at < row_bytes; at += kLineBytes) __builtin_prefetch(later + at);
            __builtin_prefetch(later + row_bytes - 1);
        }
        if constexpr (std::is_same_v<Stored, T>) {
            for_each_vector<T>(out.columns, [&](Index j, auto lanes) PYMPL_LAMBDA {
                lanes.store(to + j, lanes.load(reinterpret_cast<const T*>(from + j * kSize)));
            });
        } else {
            for (Index j = 0; j < out.columns; ++j) to[j] = read<T, Stored>(from + j * kSize);
        }
    }
}

template <class T>
void gather(const Matrix<T>& out, const Source& source, const Index* rows) {
    // In the order of `Dtype`.
    static constexpr decltype(&gather_from<T, T>) kByDtype[] = {
        gather_from<T, Half>,          gather_from<T, float>,         gather_from<T, double>,
        gather_from<T, std::int8_t>,   gather_from<T, std::int16_t>,  gather_from<T, std::int32_t>,
        gather_from<T, std::int64_t>,  gather_from<T, std::uint8_t>,  gather_from<T, std::uint16_t>,
        gather_from<T, std::uint32_t>, gather_from<T, std::uint64_t>,
    };
    kByDtype[static_cast<int>(source.dtype)](out, source, rows);
}

// Replaces each row by value(its first element, columns).
template <class T, class Value>
PYMPL_INLINE void widen(const Matrix<T> matrix, Value value) {
    for (Index i = 0; i < matrix.rows; ++i) {
        const Vec<T> first = broadcast(matrix.row(i));
        for_each_vector<T>(matrix.columns, [&](Index j, auto lanes) PYMPL_LAMBDA {
            lanes.store(matrix.row(i) + j,
                        value(first, lane_numbers<Vec<T>>() + static_cast<T>(j)));
        });
    }
}

template <class T>
void one_hot(const Matrix<T>& matrix) {
    widen(matrix,
          [](Vec<T> label, Vec<T> columns) { return columns == label ? splat<T>(1) : Vec<T>{}; });
}

template <class T>
void spread(const Matrix<T>& matrix) {
    widen(matrix, [](Vec<T> value, Vec<T>) { return value; });
}

// Flips, then shifts, filling with zeros. A shift is smaller than the image.
template <class T>
void move_image(T* __restrict out, const T* __restrict image, const ImageMove& move) {
    const Index channels = move.channels;
    const Index line = move.width * channels;
    const Range kept{most(0, move.right), move.width + least(0, move.right)};
    clear<T>({out, 1, move.height * line, 0});
    for (Index y = most(0, move.down); y < move.height + least(0, move.down); ++y) {
        const T* from =
            image + line * (move.flip_vertical ? move.height - 1 - (y - move.down) : y - move.down);
        T* to = out + y * line + kept.begin * channels;
        const Index first = kept.begin - move.right;
        if (!move.flip_horizontal) {
            for_each_vector<T>(kept.size() * channels, [&](Index j, auto lanes) PYMPL_LAMBDA {
                lanes.store(to + j, lanes.load(from + first * channels + j));
            });
            continue;
        }
        const T* last = from + (move.width - 1 - first) * channels;
        for (Index channel = 0; channel < channels; ++channel) {
            for (Index x = 0; x < kept.size(); ++x)
                to[x * channels + channel] = last[channel - x * channels];
        }
    }
}

}  // namespace
}  // namespace pympl
