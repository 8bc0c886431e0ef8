// The machine's multiply-add rate, which benchmarks compare the engine with.
#pragma once

#include <algorithm>
#include <vector>

#include "engine/threads.hpp"

namespace pympl {

// GFLOP/s of all threads together, in the best burst within `seconds`.
inline double measure_peak(double (*exercise)(Index rounds, bool bfloat16), bool bfloat16,
                           double seconds, const Control& control) {
    using Clock = std::chrono::steady_clock;
    const auto since = [](Clock::time_point start) {
        return std::chrono::duration<double>(Clock::now() - start).count();
    };
    const Index threads = threads_for(0, control);
    std::vector<Barrier> barriers(threads + 1);
    Bursts bursts(threads, control, barriers.data());
    const auto began = Clock::now();
    double best = 0;
    do {
        bursts.run([&](const Team& team) {
            team.barrier();
            const auto start = Clock::now();
            const double operations = exercise(1000000, bfloat16) * static_cast<double>(team.size);
            team.barrier();
            if (team.rank == 0) best = std::max(best, operations / since(start) / 1e9);
        });
        bursts.poll();
    } while (since(began) < seconds);
    return best;
}

}  // namespace pympl
