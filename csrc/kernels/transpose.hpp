// Transposition, a square of registers at a time.
#pragma once

#include "kernels/simd.hpp"

namespace pympl {
namespace {

template <int Distance = 1, class V>
PYMPL_INLINE void transpose_registers(V* rows) {
    constexpr int kCount = kLanes<Scalar<V>>;
    if constexpr (Distance < kCount) {
        PYMPL_UNROLL
        for (int i = 0; i < kCount; ++i) {
            if ((i & Distance) == 0) butterfly<Distance>(rows[i], rows[i + Distance]);
        }
        transpose_registers<2 * Distance>(rows);
    }
}

// `in` is at most a square. `out` may have longer rows than `in` has columns: they end in zeros.
template <class T>
[[gnu::noinline]] void transpose_edge(const Matrix<T>& to, const Matrix<T>& from) {
    const Matrix<T> out = to;
    const Matrix<T> in = from;
    Vec<T> square[kLanes<T>];
    PYMPL_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
        square[i] = i < in.rows ? FirstLanes<T>{in.columns}.load(in.row(i)) : Vec<T>{};
    }
    transpose_registers(square);
    PYMPL_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
        if (i >= out.rows) break;
        if (out.columns == kLanes<T>) store(out.row(i), square[i]);
        else FirstLanes<T>{out.columns}.store(out.row(i), square[i]);
    }
}

// The rows of `to` may be longer than needed, up to whole vectors: they end in zeros.
template <class T>
void transpose(const Matrix<T>& to, const Matrix<T>& from) {
    constexpr int kSide = kLanes<T>;
    const Matrix<T> out = to;
    const Matrix<T> in = from;
    for (Index top = 0; top < in.rows; top += kSide) {
        for (Index left = 0; left < in.columns; left += kSide) {
            const Range down{top, least(top + kSide, in.rows)};
            const Range across{left, least(left + kSide, in.columns)};
            if (down.size() < kSide || across.size() < kSide) {
                transpose_edge(out.block(across, {top, least(top + kSide, out.columns)}),
                               in.block(down, across));
                continue;
            }
            Vec<T> square[kSide];
            PYMPL_UNROLL
            for (int i = 0; i < kSide; ++i) square[i] = load(in.row(top + i) + left);
            transpose_registers(square);
            PYMPL_UNROLL
            for (int i = 0; i < kSide; ++i) store(out.row(left + i) + top, square[i]);
        }
    }
}

// Reads and writes a few rows of a matrix as vectors whose lanes are the rows, or a few columns as
// vectors whose lanes are the columns. Either way a sum along the strip needs no shuffling. Visit
// positions in ascending order, any number of times; lanes past the strip read as zero.
template <class T>
class Strip {
  public:
    PYMPL_INLINE Strip(Matrix<T> matrix, bool lanes_are_rows)
        : matrix_(matrix), lanes_are_rows_(lanes_are_rows) {}

    [[nodiscard]] PYMPL_INLINE Index length() const {
        return lanes_are_rows_ ? matrix_.columns : matrix_.rows;
    }

    PYMPL_INLINE Vec<T> get(Index position) {
        if (!lanes_are_rows_) return FirstLanes<T>{matrix_.columns}.load(matrix_.row(position));
        const Index lane = position & (kLanes<T> - 1);
        if (position - lane != loaded_) {
            loaded_ = position - lane;
            const Matrix<T> part = square_at(loaded_);
            transpose_edge<T>({square_, part.columns, kLanes<T>, kLanes<T>}, part);
        }
        return load(square_ + lane * kLanes<T>);
    }

    // A pass that writes must write every position.
    PYMPL_INLINE void put(Index position, Vec<T> value) {
        if (!lanes_are_rows_)
            return FirstLanes<T>{matrix_.columns}.store(matrix_.row(position), value);
        const Index lane = position & (kLanes<T> - 1);
        store(square_ + lane * kLanes<T>, value);
        if (lane == kLanes<T> - 1 || position == matrix_.columns - 1) {
            transpose_edge<T>(square_at(position - lane),
                              {square_, lane + 1, kLanes<T>, kLanes<T>});
        }
    }

  private:
    [[nodiscard]] PYMPL_INLINE Matrix<T> square_at(Index left) const {
        return matrix_.block({0, matrix_.rows}, {left, least(left + kLanes<T>, matrix_.columns)});
    }

    alignas(kLineBytes) T square_[kLanes<T> * kLanes<T>];
    Matrix<T> matrix_;
    Index loaded_ = -1;
    bool lanes_are_rows_;
};

}  // namespace
}  // namespace pympl
