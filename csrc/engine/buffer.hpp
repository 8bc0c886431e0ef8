// Aligned memory that starts as zeros and costs nothing until it is touched.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "kernels/matrix.hpp"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace pympl {

// No machine holds more, and sums of many such sizes still fit an Index.
inline constexpr Index kMostElements = Index{1} << 44;

inline Index checked_size(Index a, Index b) {
    Index product = 0;
    if (__builtin_mul_overflow(a, b, &product) || product > kMostElements) throw std::bad_alloc();
    return product;
}

// Whole cache lines, and an odd number of them if the rows are long: a column of a matrix with an
// even stride falls into few cache sets.
template <class T>
Index padded_stride(Index columns) {
    const Index lines = ceil_div(columns, kLine<T>);
    return (lines >= 8 ? lines | 1 : lines) * kLine<T>;
}

template <class T>
class Buffer {
  public:
    Buffer() = default;
    explicit Buffer(Index count) { reserve(count); }

    // Growing discards the contents.
    void reserve(Index count) {
        if (count <= count_) return;
        constexpr std::size_t kHugePage = std::size_t{2} << 20U;
        auto bytes = static_cast<std::size_t>(checked_size(count, sizeof(T)));
        const bool huge = std::is_arithmetic_v<T> && bytes >= kHugePage / 4;
        const std::size_t alignment = huge ? kHugePage : kLineBytes;
        bytes = (bytes + alignment - 1) / alignment * alignment;
        std::size_t space = bytes + alignment;
        count_ = 0;
        memory_.reset();
        memory_.reset(std::calloc(space, 1));
        void* start = memory_.get();
        if (start == nullptr) throw std::bad_alloc();
        data_ = static_cast<T*>(std::align(alignment, bytes, start, space));
        count_ = count;
#if defined(MADV_HUGEPAGE)
        if (huge) madvise(data_, bytes, MADV_HUGEPAGE);
#endif
    }

    [[nodiscard]] T* data() const { return data_; }
    [[nodiscard]] Index bytes() const { return count_ * static_cast<Index>(sizeof(T)); }

  private:
    struct Free {
        void operator()(void* memory) const { std::free(memory); }
    };

    std::unique_ptr<void, Free> memory_;
    T* data_ = nullptr;
    Index count_ = 0;
};

}  // namespace pympl
