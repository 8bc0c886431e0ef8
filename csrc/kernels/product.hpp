// The blocking loops of a product. A block of b stays in the first-level cache while a band of
// rows of a passes over it.
#pragma once

#include "kernels/masks.hpp"
#include "kernels/operands.hpp"

namespace pympl {
namespace {

enum class Tiles : std::uint8_t { dense, sparse, twins };

constexpr Index tile_vectors(Tiles tiles) {
    if (tiles == Tiles::dense) return kDenseVectors;
    return tiles == Tiles::twins ? kTwinVectors : kSparseVectors;
}

constexpr Index kBandElements = Scratch<float>::kPairs;
constexpr Index kDenseDepth = 128;
// Skipping pays below this density for each vector of a tile's width.
constexpr float kSparseBreakEven = 0.085F;

// The first sums of a block, in the form that the tiles take.
template <class T>
struct Start {
    const T* data;
    Index stride;

    PYMPL_INLINE Start(const Sums<T>& sums, Index row, Index column)
        : data(sums.start.data == nullptr ? kZeros<T> : sums.start.row(row) + column),
          stride(sums.start.data == nullptr ? 0 : sums.start.stride) {}
};

template <class T>
PYMPL_INLINE Matrix<T> result_block(const Sums<T>& sums, Range down, Range across,
                                    Scratch<T>& scratch) {
    return sums.out.data != nullptr ? sums.out.block(down, across)
                                    : padded_matrix(scratch.results, down.size(), across.size());
}

template <class T>
PYMPL_INLINE void finish_block(const Sums<T>& sums, const Matrix<T>& block, Index row,
                               Index column) {
    if (sums.finish != nullptr) sums.finish(sums.context, block, row, column);
}

template <class T, class Arithmetic>
class BlockedProduct {
  public:
    BlockedProduct(const Product<T>& product, Scratch<T>& scratch)
        : product_(product),
          scratch_(scratch),
          depth_(product.a_transposed ? product.a.rows : product.a.columns),
          columns_(product.sums.out.columns) {}

    void run() {
        const Index rows = product_.sums.out.rows;
        const Index bands = rows > kLine<T> ? ceil_div(rows, band_limit()) : 1;
        for (Index band = 0; band < bands; ++band) run_band(split(rows, bands, band, kLine<T>));
    }

    // The deepest product whose narrowest band fits the scratch memory.
    static constexpr Index kDeepest = Scratch<T>::kPairs / kLine<T> * Arithmetic::kPacking;

  private:
    [[nodiscard]] Index band_limit() const {
        const Index padded = ceil_div(depth_, Arithmetic::kPacking * kLine<T>) * kLine<T>;
        return most(kLine<T>,
                    least(Scratch<T>::kBandRows, kBandElements / padded) / kLine<T> * kLine<T>);
    }

    void run_band(Range rows) {
        const bool transposed = product_.a_transposed;
        const Range all{0, depth_};
        const Matrix<T> a = left_operand(
            Arithmetic{}, transposed ? product_.a.block(all, rows) : product_.a.block(rows, all),
            transposed, scratch_);
        const Index vectors = ceil_div(columns_, kLanes<T>);
        const Tiles tiles = choose_tiles(a, rows.size(), vectors);
        const Index panels = ceil_div(vectors, tile_vectors(tiles));
        Range across = split(columns_, panels, 0, kLanes<T>);
        for (Index panel = 1; panel <= panels; ++panel) {
            const Range next = split(columns_, panels, panel, kLanes<T>);
            run_panel(a, rows, across, panel < panels ? next : Range{}, tiles);
            across = next;
        }
    }

    // Also fills the masks and twins that they need.
    Tiles choose_tiles(const Matrix<T>& a, Index rows, Index vectors) {
        if (!skipping_pays(a, rows, vectors)) return Tiles::dense;
        if (product_.a_transposed) mask_columns<Arithmetic>(scratch_.masks, a);
        else mask_rows<Arithmetic>(scratch_.masks, a);
        // Only long rows repay the search. Columns that lie far apart would crowd the cache.
        const Index words = ceil_div(depth_, kSparseDepth * Arithmetic::kPacking);
        if (rows == 1 || words * vectors < 128) return Tiles::sparse;
        const Index window = product_.a_transposed ? 16 : least(words * vectors / 4, 128);
        return match_twins(scratch_.twins, scratch_.masks, rows, words, window) ? Tiles::twins
                                                                                : Tiles::sparse;
    }

    [[nodiscard]] bool skipping_pays(const Matrix<T>& a, Index rows, Index vectors) const {
        if (depth_ < 16 || ceil_div(depth_, kSparseDepth) * rows > Scratch<T>::kMasks) return false;
        // A lone row reuses nothing, so the wider tile serves it better even without zeros.
        if (rows == 1) return vectors > kDenseVectors;
        if (vectors < 3) return false;
        const Index width = ceil_div(vectors, ceil_div(vectors, kSparseVectors));
        return sample_density<Arithmetic>(a) < kSparseBreakEven * static_cast<float>(width);
    }

    [[nodiscard]] Matrix<T> stored_b(Range depth, Range across) const {
        return product_.b_transposed ? product_.b.block(across, depth)
                                     : product_.b.block(depth, across);
    }

    // Lists those of the block's first row. A shallow product is too brief to hide their fetching.
    Index lines_to_write(T** lines, Range rows, Range across) const {
        const Sums<T>& sums = product_.sums;
        Index count = 0;
        for (T* matrix : sums.written) {
            if (matrix == nullptr || depth_ < 32) break;
            for (Index j = across.begin; j < across.end; j += kLine<T>) {
                lines[count++] = matrix + rows.begin * sums.written_stride + j;
            }
        }
        return count;
    }

    void run_panel(const Matrix<T>& a, Range rows, Range across, Range next_across, Tiles tiles) {
        const Sums<T>& sums = product_.sums;
        const Matrix<T> partial = padded_matrix(scratch_.results, rows.size(), across.size());
        const Matrix<T> out = result_block(sums, rows, across, scratch_);
        const Start<T> start(sums, rows.begin, across.begin);
        const Index vectors = ceil_div(across.size(), kLanes<T>);
        const Index step =
            (tiles == Tiles::dense ? kDenseDepth : kSparseDepth) * Arithmetic::kPacking;
        // A small b is in the cache already, and few rows give no time to fetch it.
        const bool large = rows.size() >= 16 && depth_ * columns_ >= 2048 * kLine<T>;
        T* lines[3 * kSparseVectors];
        const Index line_count = lines_to_write(lines, rows, across);
        const Index steps = ceil_div(depth_, step);
        Panel<T> panel{.a = a.data,
                       .a_row_step = product_.a_transposed ? 1 : a.stride,
                       .a_depth_step = product_.a_transposed ? a.stride : 1,
                       .b = nullptr,
                       .b_stride = 0,
                       .start = start.data,
                       .start_stride = start.stride,
                       .out = partial.data,
                       .out_stride = partial.stride,
                       .rows = rows.size(),
                       .depth = 0};
        const std::uint64_t* masks = scratch_.masks;
        for (Index k = 0; k < depth_; k += step, masks += panel.rows) {
            const Index end = least(k + step, depth_);
            const Matrix<T> b = right_operand(Arithmetic{}, stored_b({k, end}, across),
                                              product_.b_transposed, scratch_);
            const Range due = line_count == 0 ? Range{} : split(line_count, steps, k / step);
            Lookahead<T> ahead{{}, lines + due.begin, due.size(), sums.written_stride};
            if (large) {
                ahead.operand = end < depth_ ? stored_b({end, least(end + step, depth_)}, across)
                                             : stored_b({0, least(step, depth_)}, next_across);
            }
            panel.a = a.data + k / Arithmetic::kPacking * panel.a_depth_step;
            panel.b = b.data;
            panel.b_stride = b.stride;
            panel.depth = b.rows;
            if (end == depth_) {
                panel.out = out.data;
                panel.out_stride = out.stride;
            }
            if (tiles == Tiles::twins) {
                with_constant<kTwinVectors>(vectors, [&](auto width) PYMPL_LAMBDA {
                    twin_panel<Arithmetic, width()>(panel, masks, scratch_.twins, ahead);
                });
            } else if (tiles == Tiles::sparse) {
                with_constant<kSparseVectors>(vectors, [&](auto width) PYMPL_LAMBDA {
                    sparse_panel<Arithmetic, width()>(panel, masks, ahead);
                });
            } else {
                with_constant<kDenseVectors>(vectors, [&](auto width) PYMPL_LAMBDA {
                    dense_panel<Arithmetic, width()>(panel, ahead);
                });
            }
            panel.start = partial.data;
            panel.start_stride = partial.stride;
        }
        finish_block(sums, out, rows.begin, across.begin);
    }

    const Product<T>& product_;
    Scratch<T>& scratch_;
    Index depth_;
    Index columns_;
};

template <class T>
void multiply(const Product<T>& product, Scratch<T>& scratch) {
    BlockedProduct<T, PlainArithmetic<T>>(product, scratch).run();
}

#if defined(__AVX512BF16__)
inline void multiply_bfloat16(const Product<float>& product, Scratch<float>& scratch) {
    using Paired = BlockedProduct<float, PairArithmetic>;
    const Index depth = product.a_transposed ? product.a.rows : product.a.columns;
    if (depth <= Paired::kDeepest) Paired(product, scratch).run();
    else multiply(product, scratch);
}
#endif

// Products with so few columns that they would leave most lanes empty run along k instead.
template <class T>
constexpr int kNarrowLimit = kLanes<T> * 3 / 4;

template <int Columns, class T>
void narrow_rows(const Matrix<T> out, const Start<T> start, const Matrix<T> a, const Matrix<T> b) {
    for (Index i = 0; i < out.rows; ++i) {
        Vec<T> sums[Columns] = {};
        for_each_vector<T>(a.columns, [&](Index k, auto lanes) PYMPL_LAMBDA {
            const Vec<T> x = lanes.load(a.row(i) + k);
            PYMPL_UNROLL
            for (int j = 0; j < Columns; ++j) sums[j] = fma(x, lanes.load(b.row(j) + k), sums[j]);
        });
        store(out.row(i), sum_each<Columns>(sums) + load(start.data + i * start.stride));
    }
}

template <class T>
void multiply_narrow(const Product<T>& product, Scratch<T>& scratch) {
    const Sums<T>& sums = product.sums;
    for (Index top = 0; top < sums.out.rows; top += Scratch<T>::kBandRows) {
        const Range rows{top, least(top + Scratch<T>::kBandRows, sums.out.rows)};
        const Matrix<T> out = result_block(sums, rows, {0, sums.out.columns}, scratch);
        with_constant<kNarrowLimit<T>>(out.columns, [&](auto columns) PYMPL_LAMBDA {
            narrow_rows<columns()>(out, Start<T>(sums, top, 0), product.a.slice(rows), product.b);
        });
        finish_block(sums, out, top, 0);
    }
}

}  // namespace
}  // namespace pympl
