// How a batch is cut, from its shape alone, so that its sums do not depend on the threads.
#pragma once

#include <algorithm>

#include "engine/loader.hpp"

namespace pympl {

// Shards are summed apart and added up in order, which lets threads share a small network's large
// batch. A shard goes through the network one chunk in each round.
struct StepShape {
    Index rows = 0;
    Index shards = 1;
    Index rounds = 1;

    [[nodiscard]] Index chunk_rows() const { return ceil_div(ceil_div(rows, shards), rounds); }

    [[nodiscard]] Range chunk(Index shard, Index round) const {
        const Range whole = split(rows, shards, shard);
        const Range part = split(whole.size(), rounds, round);
        return {whole.begin + part.begin, whole.begin + part.end};
    }

    // What a group with these shards takes next, supposing that the next batch is like this one.
    [[nodiscard]] Range chunk_after(Index shard, Index round, Range own_shards) const {
        if (shard + 1 < own_shards.end) return chunk(shard + 1, round);
        if (round + 1 < rounds) return chunk(own_shards.begin, round + 1);
        const Range first = chunk(own_shards.begin, 0);
        return {rows + first.begin, rows + first.end};
    }
};

template <class T>
StepShape cut_batch(Index rows, Index parameter_count, const WorkspaceSize& size,
                    double row_cycles) {
    constexpr Index kMostShards = 64;
    constexpr Index kMostGradientBytes = Index{16} << 20;
    constexpr Index kMostChunkRows = 512;
    constexpr double kMostRoundCycles = 2e8;  // Ctrl-C is noticed between rounds

    const Index parameters = std::max<Index>(parameter_count, 1);
    // A shard's gradient should be small beside its activations, and its work worth a thread.
    const auto worth_a_thread = static_cast<Index>(kCyclesPerThread / row_cycles);
    const Index least_rows =
        std::max({Index{48}, 4 * parameters / size.row_elements, worth_a_thread});
    const Index affordable = kMostGradientBytes / static_cast<Index>(sizeof(T)) / parameters;
    const Index shards = power_of_two_within(std::min(rows / least_rows, affordable), kMostShards);
    // Chunks fit the cache where that costs little.
    const Index cached =
        shards > 1 ? std::clamp<Index>(2 * least_rows, 128, kMostChunkRows) : kMostChunkRows;
    const Index brief =
        std::max<Index>(static_cast<Index>(kMostRoundCycles / row_cycles) / shards, 8);
    return {rows, shards,
            ceil_div(ceil_div(rows, shards), std::min({cached, brief, rows_that_fit<T>(size)}))};
}

}  // namespace pympl
