// Products whose left operand is given as lists of its non-zeros.
#pragma once

#include "kernels/elementwise.hpp"
#include "kernels/product.hpp"

namespace pympl {
namespace {

template <int Vectors, class T>
void listed_panel(const Matrix<T> out, const Start<T> start, const SparseRows<T> a,
                  const Matrix<T> b) {
    for (Index i = 0; i < a.rows; ++i) {
        sparse_tile<PlainArithmetic<T>, Vectors>(
            {out.row(i)}, {start.data + i * start.stride}, [&](auto add) PYMPL_LAMBDA {
                for (Index at = i * a.stride; at < i * a.stride + a.counts[i]; ++at) {
                    add({broadcast(a.values + at)}, b.row(a.columns[at]));
                }
            });
    }
}

template <class T>
void listed_dots(const Matrix<T> out, const Start<T> start, const SparseRows<T> a,
                 const Matrix<T> b) {
    for (Index i = 0; i < a.rows; ++i) {
        for (Index j = 0; j < out.columns; ++j) {
            T sum = start.data[i * start.stride + j];
            for (Index at = i * a.stride; at < i * a.stride + a.counts[i]; ++at) {
                sum += a.values[at] * b.row(j)[a.columns[at]];
            }
            out.row(i)[j] = sum;
        }
    }
}

// `sums.out` must have data.
template <class T>
void multiply_sparse(const SparseRows<T>& a, const Matrix<T>& b, bool b_transposed,
                     const Sums<T>& sums) {
    const Index panels = ceil_div(sums.out.columns, Index{kSparseVectors} * kLanes<T>);
    for (Index panel = 0; panel < panels; ++panel) {
        const Range across = split(sums.out.columns, panels, panel, kLanes<T>);
        const Matrix<T> out = sums.out.block({0, a.rows}, across);
        const Start<T> start(sums, 0, across.begin);
        if (b_transposed) {
            listed_dots(out, start, a, b.slice(across));
        } else {
            with_constant<kSparseVectors>(ceil_div(across.size(), kLanes<T>), [&](auto width) {
                listed_panel<width()>(out, start, a, b.block({0, b.rows}, across));
            });
        }
        finish_block(sums, out, 0, across.begin);
    }
}

// Adds the entries of each row that lie before column `inputs.end`, from its cursor on.
template <class T>
void scatter_rows(const Matrix<T> block, bool transposed, const SparseRows<T> a, Range inputs,
                  const Matrix<T> b, std::uint64_t* cursors) {
    for (Index i = 0; i < a.rows; ++i) {
        const Index end = i * a.stride + a.counts[i];
        auto at = static_cast<Index>(cursors[i]);
        for (; at < end && a.columns[at] < inputs.end; ++at) {
            const Index input = a.columns[at] - inputs.begin;
            if (input < 0) continue;
            if (transposed) {
                for (Index j = 0; j < b.columns; ++j)
                    block.row(j)[input] += a.values[at] * b.row(i)[j];
            } else {
                add_scaled(block.slice({input, input + 1}), b.slice({i, i + 1}), a.values[at]);
            }
        }
        cursors[i] = static_cast<std::uint64_t>(at);
    }
}

// `a` has at most Scratch::kMasks rows, whose cursors take the place of the masks.
template <class T>
void sparse_gradient(const SparseRows<T>& a, Range inputs, const Matrix<T>& b, bool transposed,
                     const Sums<T>& sums, Scratch<T>& scratch) {
    constexpr Index kWidest = 128 * kLine<T>;
    for (Index left = 0; left < b.columns; left += kWidest) {
        const Range outputs{left, least(left + kWidest, b.columns)};
        // A quarter of the memory: the block should not push its weights out of the cache.
        const Index step =
            Scratch<T>::kResults / 4 / (ceil_div(outputs.size(), kLine<T>) * kLine<T>);
        for (Index i = 0; i < a.rows; ++i)
            scratch.masks[i] = static_cast<std::uint64_t>(i * a.stride);
        for (Index first = 0; first < inputs.size(); first += step) {
            const Range part{first, least(first + step, inputs.size())};
            const Range down = transposed ? outputs : part;
            const Range across = transposed ? part : outputs;
            const Matrix<T> block = result_block(sums, down, across, scratch);
            if (sums.start.data == nullptr) clear(block);
            else copy(block, sums.start.block(down, across));
            scatter_rows(block, transposed, a, {inputs.begin + part.begin, inputs.begin + part.end},
                         b.block({0, b.rows}, outputs), scratch.masks);
            finish_block(sums, block, down.begin, across.begin);
        }
    }
}

}  // namespace
}  // namespace pympl
