// Threads that work together, as one of them sees it.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>
#include <thread>

#include "kernels/matrix.hpp"

namespace pympl {

// Bits that threads hand each other at a barrier, so that all of them take the same branch.
using Flags = unsigned;
inline constexpr Flags kPause = 1;
inline constexpr Flags kNotFinite = 2;
inline constexpr Flags kThrew = 4;

// The largest one up to `count` and `limit`, and at least 1. Teams divide such counts evenly.
inline Index power_of_two_within(Index count, Index limit) {
    return static_cast<Index>(
        std::bit_floor(static_cast<std::uint64_t>(std::clamp<Index>(count, 1, limit))));
}

// OpenMP's barrier serves a whole region only, and carries nothing.
class alignas(2 * kLineBytes) Barrier {
  public:
    // Returns the union of the flags that the `size` threads brought.
    Flags wait(Index size, Flags flags) {
        constexpr unsigned kGeneration = 256;
        const unsigned before = released_.load(std::memory_order_relaxed);
        if (flags != 0) flags_.fetch_or(flags, std::memory_order_relaxed);
        if (arrived_.fetch_add(1, std::memory_order_acq_rel) == size - 1) {
            flags = flags_.load(std::memory_order_relaxed);
            flags_.store(0, std::memory_order_relaxed);
            arrived_.store(0, std::memory_order_relaxed);
            released_.store((before / kGeneration + 1) * kGeneration + flags,
                            std::memory_order_release);
            return flags;
        }
        for (int spins = 0;; ++spins) {
            const unsigned now = released_.load(std::memory_order_acquire);
            if (now != before) return now % kGeneration;
            if (spins < 1000) {
                relax();
            } else {
                spins = 1000;
                std::this_thread::yield();
            }
        }
    }

  private:
    static void relax() {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        asm volatile("isb");
#endif
    }

    std::atomic<Index> arrived_{0};
    std::atomic<Flags> flags_{0};
    std::atomic<unsigned> released_{0};
};

struct Team {
    Index rank = 0;
    Index size = 1;
    Index thread = 0;  // the rank in the whole region
    Index group = 0;
    Barrier* barriers = nullptr;  // this team's, and for a whole region then one for each group

    // NOLINTNEXTLINE(modernize-use-nodiscard): waiting is often all that is wanted.
    Flags barrier(Flags flags = 0) const { return size == 1 ? flags : barriers->wait(size, flags); }

    // Whether the region has other threads, in this team or not.
    [[nodiscard]] bool has_company() const { return barriers != nullptr; }

    [[nodiscard]] Range share(Index count, Index unit = 1) const {
        return split(count, size, rank, unit);
    }

    // This thread's team when a whole region divides into `groups`.
    [[nodiscard]] Team divide(Index groups) const {
        if (groups == 1) return *this;
        const Index mine = ((rank + 1) * groups - 1) / size;
        const Range members = split(size, groups, mine);
        return {rank - members.begin, members.size(), thread, mine,
                barriers == nullptr ? nullptr : barriers + 1 + mine};
    }

    // How many groups share `jobs` equal jobs with no thread left waiting for long.
    [[nodiscard]] Index groups_for(Index jobs) const {
        return jobs >= 4 * size ? size : std::gcd(size, jobs);
    }
};

}  // namespace pympl
