// The innermost loops of the products: sums held in registers while k ascends.
#pragma once

#include "kernels/simd.hpp"

namespace pympl {
namespace {

// A dense tile's sums, one row of b and one value of a just fit the registers.
constexpr int kDenseVectors = kRegisters / 8;
constexpr int dense_rows(Index vectors) { return vectors == kDenseVectors ? 6 : 8; }

// A sparse tile is one row high. Eight sums hide the latency of two multiply-add units.
constexpr int kSparseVectors = 8;
constexpr int kTwinVectors = kRegisters == 32 ? 8 : 6;
constexpr Index kSparseDepth = 64;  // the bits of a mask

// What to fetch while a panel is computed, a little with each of its rows.
template <class T>
struct Lookahead {
    Matrix<T> operand;  // the next block of b, for the second-level cache
    T* const* lines;    // cache lines soon to be written, as they lie in the first row
    Index line_count;
    Index line_stride;

    [[nodiscard]] PYMPL_INLINE bool empty() const { return operand.rows + line_count == 0; }

    PYMPL_INLINE void fetch(Index row) const {
        for (Index i = 0; i < line_count; ++i) __builtin_prefetch(lines[i] + row * line_stride, 1);
        if (row >= operand.rows) return;
        for (Index j = 0; j < operand.columns; j += kLine<T>)
            __builtin_prefetch(operand.row(row) + j, 0, 2);
    }
};

// out (rows, a whole number of vectors) = start + a (rows, depth) times b.
template <class T>
struct Panel {
    const T* a;
    Index a_row_step;
    Index a_depth_step;
    const T* b;
    Index b_stride;
    const T* start;
    Index start_stride;
    T* out;
    Index out_stride;
    Index rows;
    Index depth;
};

template <class Arithmetic, int Rows, int Vectors, class T>
PYMPL_INLINE void dense_tile(const Panel<T>& panel, Index top) {
    Vec<T> sums[Rows][Vectors];
    PYMPL_UNROLL
    for (int i = 0; i < Rows; ++i) {
        PYMPL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            sums[i][v] = load(panel.start + (top + i) * panel.start_stride + v * kLanes<T>);
        }
    }
    const T* a = panel.a + top * panel.a_row_step;
    const T* b = panel.b;
    Index remaining = panel.depth;
    do {
        Vec<T> across[Vectors];
        PYMPL_UNROLL
        for (int v = 0; v < Vectors; ++v) across[v] = load(b + v * kLanes<T>);
        PYMPL_UNROLL
        for (int i = 0; i < Rows; ++i) {
            const Vec<T> factor = broadcast(a + i * panel.a_row_step);
            PYMPL_UNROLL
            for (int v = 0; v < Vectors; ++v)
                sums[i][v] = Arithmetic::accumulate(factor, across[v], sums[i][v]);
        }
        a += panel.a_depth_step;
        b += panel.b_stride;
    } while (--remaining > 0);
    PYMPL_UNROLL
    for (int i = 0; i < Rows; ++i) {
        PYMPL_UNROLL
        for (int v = 0; v < Vectors; ++v)
            store(panel.out + (top + i) * panel.out_stride + v * kLanes<T>, sums[i][v]);
    }
}

template <class Arithmetic, int Vectors, class T>
[[gnu::noinline]] void dense_panel(const Panel<T>& shared, const Lookahead<T>& ahead) {
    const Panel<T> panel = shared;
    constexpr int kRows = dense_rows(Vectors);
    Index top = 0;
    for (; top + kRows <= panel.rows; top += kRows) {
        for (Index row = top; !ahead.empty() && row < top + kRows; ++row) ahead.fetch(row);
        dense_tile<Arithmetic, kRows, Vectors>(panel, top);
    }
    if (top == panel.rows) return;
    with_constant<kRows - 1>(panel.rows - top, [&](auto rows) PYMPL_LAMBDA {
        dense_tile<Arithmetic, rows(), Vectors>(panel, top);
    });
}

// `Height` rows of sums. walk(add) calls add(each row's factor, row of b) for each term.
template <class Arithmetic, int Vectors, int Height, class T, class Walk>
PYMPL_INLINE void sparse_tile(T* const (&out)[Height], const T* const (&start)[Height], Walk walk) {
    Vec<T> sums[Height][Vectors];
    PYMPL_UNROLL
    for (int i = 0; i < Height * Vectors; ++i)
        sums[i / Vectors][i % Vectors] = load(start[i / Vectors] + i % Vectors * kLanes<T>);
    walk([&](const Vec<T>(&factors)[Height], const T* b) PYMPL_LAMBDA {
        // Keeps the address in one register: Intel's cores split an indexed multiply-add in two.
        asm("" : "+r"(b));
        PYMPL_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            const Vec<T> across =
                Height > 1 ? in_register(load(b + v * kLanes<T>)) : load(b + v * kLanes<T>);
            PYMPL_UNROLL
            for (int i = 0; i < Height; ++i)
                sums[i][v] = Arithmetic::accumulate(factors[i], across, sums[i][v]);
        }
    });
    PYMPL_UNROLL
    for (int i = 0; i < Height * Vectors; ++i)
        store(out[i / Vectors] + i % Vectors * kLanes<T>, sums[i / Vectors][i % Vectors]);
}

// Bit k of masks[i] says that a(i, k) is not zero.
template <class Arithmetic, int Vectors, class T, class... Rows>
PYMPL_INLINE void masked_tile(const Panel<T>& panel, const std::uint64_t* masks, Rows... rows) {
    sparse_tile<Arithmetic, Vectors>(
        {panel.out + rows * panel.out_stride...}, {panel.start + rows * panel.start_stride...},
        [&](auto add) PYMPL_LAMBDA {
            for (std::uint64_t bits = (masks[rows] | ...); bits != 0; bits &= bits - 1) {
                const Index k = __builtin_ctzll(bits);
                add({broadcast(panel.a + rows * panel.a_row_step + k * panel.a_depth_step)...},
                    panel.b + k * panel.b_stride);
            }
        });
}

template <class Arithmetic, int Vectors, class T>
[[gnu::noinline]] void sparse_panel(const Panel<T>& shared, const std::uint64_t* masks,
                                    const Lookahead<T>& ahead) {
    const Panel<T> panel = shared;
    for (Index i = 0; i < panel.rows; ++i) {
        ahead.fetch(i);
        masked_tile<Arithmetic, Vectors>(panel, masks, i);
    }
}

// Two rows at a time, as `twins` lists them. They share each load of b, which is what limits a
// lone row, and pay with the terms that only one of them has.
template <class Arithmetic, int Vectors, class T>
[[gnu::noinline]] void twin_panel(const Panel<T>& shared, const std::uint64_t* masks,
                                  const std::uint16_t* twins, const Lookahead<T>& ahead) {
    const Panel<T> panel = shared;
    for (Index i = 0; i < panel.rows; i += 2) {
        ahead.fetch(i);
        ahead.fetch(least(i + 1, panel.rows - 1));

        masked_tile<Arithmetic, Vectors>(panel, masks, Index{twins[i]}, Index{twins[i + 1]});
    }
}

// A start for sums that have none.
template <class T>
alignas(kLineBytes) constexpr T kZeros[kSparseVectors * kLanes<T>] = {};

// Multiply-adds that wait for nothing: the peak that the tiles are measured against.
template <class Arithmetic, class T>
double exercise_units(Index rounds) {
    constexpr int kChains = kRegisters * 3 / 4;
    volatile T opaque = 0;
    const Vec<T> factor = splat<T>(opaque);
    Vec<T> sums[kChains];
    PYMPL_UNROLL
    for (Vec<T>& sum : sums) sum = splat<T>(opaque);
    for (Index round = 0; round < rounds; ++round) {
        PYMPL_UNROLL
        for (Vec<T>& sum : sums) sum = Arithmetic::accumulate(factor, sum, sum);
    }
    PYMPL_UNROLL
    for (const Vec<T>& sum : sums) opaque = sum_lanes(sum);
    return 2.0 * Arithmetic::kPacking * kChains * kLanes<T> * static_cast<double>(rounds);
}

}  // namespace
}  // namespace pympl
