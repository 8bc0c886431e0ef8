// Matrices with NaN between their rows, and comparisons with references computed in double.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "kernels/dispatch.hpp"

namespace pympl::testing {

template <class T>
constexpr double kEpsilon = std::numeric_limits<T>::epsilon();
template <class T>
constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

// The same numbers with every standard library.
class Random {
  public:
    double uniform(double low = -1, double high = 1) {
        return low + (high - low) * static_cast<double>(derive_key(1, count_++) >> 11U) * 0x1p-53;
    }
    bool chance(double probability) { return uniform(0, 1) < probability; }
    Index below(Index count) { return static_cast<Index>(uniform(0, static_cast<double>(count))); }

  private:
    Index count_ = 0;
};

inline bool same_bytes(const void* a, const void* b, std::size_t count) {
    return std::memcmp(a, b, count) == 0;
}

// Starts as NaN. The memory ends with the last row, so that a sanitizer sees any access beyond it.
template <class T>
class Grid : public Matrix<T> {
  public:
    // Each row has room for a multiple of `unit` elements, and then a gap that nothing may touch.
    Grid(Index height, Index width, Index unit = 1)
        : Matrix<T>{nullptr, height, width, (ceil_div(width, unit) + 3) * unit},
          room_(ceil_div(width, unit) * unit),
          memory_((height - 1) * this->stride + room_, kNan<T>) {
        this->data = memory_.data();
    }
    Grid(Index height, Index width, Random& random, double low = -1, double high = 1)
        : Grid(height, width) {
        fill([&](Index, Index) { return random.uniform(low, high); });
    }
    Grid(const Grid& other) : Matrix<T>(other), room_(other.room_), memory_(other.memory_) {
        this->data = memory_.data();
    }
    Grid& operator=(const Grid&) = delete;
    ~Grid() = default;

    template <class Value>
    void fill(const Value& value) {
        for (Index i = 0; i < this->rows; ++i) {
            for (Index j = 0; j < this->columns; ++j) this->row(i)[j] = static_cast<T>(value(i, j));
        }
    }

    double operator()(Index i, Index j) const { return this->row(i)[j]; }

    [[nodiscard]] bool gaps_untouched() const {
        for (Index i = 0; i + 1 < this->rows; ++i) {
            for (Index j = room_; j < this->stride; ++j) {
                if (!same_bytes(this->row(i) + j, &kNan<T>, sizeof(T))) return false;
            }
        }
        return true;
    }

  private:
    Index room_;
    std::vector<T> memory_;
};

// A value, and the error allowed in it, in multiples of the dtype's epsilon.
struct Near {
    double value = 0;
    double epsilons = 0;
};

template <class T>
bool is_near(double actual, Near expected) {
    if (expected.epsilons == 0) return actual == static_cast<T>(expected.value);
    return std::abs(actual - expected.value) <=
           expected.epsilons * kEpsilon<T> + 4 * std::numeric_limits<T>::min();
}

inline void report_difference(const char* what, Index row, Index column, double actual,
                              double expected, double allowed) {
    FAIL_CHECK(std::string(what) << " at (" << row << ", " << column << ") is " << actual
                                 << ", off " << expected << " by " << actual - expected << " where "
                                 << allowed << " is allowed");
}

// reference(i, j) gives a Near, or a number that the result must equal once rounded to T.
template <class T, class Reference>
void check_matrix(const char* what, const Grid<T>& actual, const Reference& reference) {
    CHECK_UNARY(actual.gaps_untouched());
    for (Index i = 0; i < actual.rows; ++i) {
        for (Index j = 0; j < actual.columns; ++j) {
            const Near expected{reference(i, j)};
            if (is_near<T>(actual(i, j), expected)) continue;
            report_difference(what, i, j, actual(i, j), expected.value,
                              expected.epsilons * kEpsilon<T>);
            return;
        }
    }
}

template <class T, class Body>
void for_each_set(const Body& body) {
    for (const InstructionSet& set : available_instruction_sets()) {
        INFO("instruction set ", std::string(set.name));
        body(kernels_of<T>(set));
    }
}

// Calls body(kernels, rows, columns) with sizes on, below and above every vector width.
template <class T, class Body>
void for_each_shape(const Body& body) {
    for_each_set<T>([&](const Kernels<T>& kernels) {
        for (const Index rows : {1, 3, 16, 19}) {
            for (const Index columns : {1, 2, 7, 16, 17, 47}) {
                INFO("shape (", rows, ", ", columns, ")");
                body(kernels, rows, columns);
            }
        }
    });
}

inline double sigmoid(double z) { return 1 / (1 + std::exp(-z)); }
inline double softplus(double z) { return std::max(z, 0.0) + std::log1p(std::exp(-std::abs(z))); }
inline double sign(double x) { return x == 0 ? 0 : std::copysign(1.0, x); }

}  // namespace pympl::testing
