// The memory that a call works in. It is reserved before the threads start, and kept for the
// calling thread's next call.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "engine/buffer.hpp"
#include "engine/threads.hpp"
#include "kernels/kernels.hpp"

namespace pympl {

// What one group of threads needs for one chunk of rows.
struct WorkspaceSize {
    Index rows = 0;
    Index row_elements = 0;
    Index sparse_row_entries = 0;
    Index heads = 0;
    Index partial_sums = 0;
};

template <class T>
struct Workspace {
    WorkspaceSize size;
    Buffer<T> matrices;
    Buffer<Index> row_numbers;
    Buffer<T> tallies;  // (heads, 3, rows)
    Buffer<T> partial_sums;
    Buffer<T> sparse_values;
    Buffer<std::int32_t> sparse_columns;
    Buffer<std::int32_t> sparse_counts;

    void reserve(const WorkspaceSize& wanted) {
        size = wanted;
        matrices.reserve(checked_size(size.rows, size.row_elements));
        row_numbers.reserve(size.rows);
        partial_sums.reserve(size.partial_sums);
        tallies.reserve(checked_size(size.rows, 3 * size.heads));
        if (size.sparse_row_entries == 0) return;
        sparse_values.reserve(checked_size(size.rows, size.sparse_row_entries));
        sparse_columns.reserve(size.rows * size.sparse_row_entries);
        sparse_counts.reserve(size.rows);
    }

    [[nodiscard]] SparseRows<T> sparse_rows(Index rows) const {
        return {sparse_values.data(), sparse_columns.data(), sparse_counts.data(), rows,
                size.sparse_row_entries};
    }
    [[nodiscard]] Matrix<T> tallies_of(Index head, Index rows) const {
        return {tallies.data() + 3 * head * size.rows, 3, rows, size.rows};
    }
};

// The threads of one call, with their memory.
template <class T>
class Crew {
  public:
    // Up to `groups` groups work at once.
    Crew(Index threads, Index groups, const WorkspaceSize& size, const Control& control)
        : memory_(reserve(threads, std::min(threads, groups), size)),
          bursts(threads, control, memory_->barriers.data()) {}

    ~Crew() {
        constexpr Index kMostBytesKept = Index{64} << 20;
        Index bytes = 0;
        for (const auto& workspace : memory_->workspaces) {
            bytes += workspace.matrices.bytes() + 2 * workspace.sparse_values.bytes();
        }
        if (bytes <= kMostBytesKept) spare() = std::move(memory_);
    }
    Crew(const Crew&) = delete;
    Crew& operator=(const Crew&) = delete;

    [[nodiscard]] const Workspace<T>& workspace(const Team& team) const {
        return memory_->workspaces[team.group];
    }
    [[nodiscard]] Scratch<T>& scratch(const Team& team) const {
        return memory_->scratch.data()[team.thread];
    }

    // Calls body(team, chunk) once for each chunk, until one returns flags, which it returns. With
    // `together` all threads share each chunk.
    template <class Body>
    Flags for_each_chunk(Index chunks, bool together, const Body& body) {
        std::atomic<Index> next{0};
        std::atomic<Flags> flags{0};
        while (true) {
            const Index first = next;
            bursts.run([&](const Team& all) {
                const Index groups = together ? 1 : std::min(all.size, chunks - first);
                const Team team = all.divide(groups);
                Index chunk = first + team.group;
                if (groups < all.size || groups == chunks - first) {
                    if (const Flags found = body(team, chunk)) flags |= found;
                    if (all.rank == 0) next = first + groups;
                    return;
                }
                while (flags == 0 && (chunk = next++) < chunks) {
                    if (const Flags found = body(team, chunk)) flags |= found;
                    if (bursts.expired()) return;
                }
            });
            if (flags != 0 || next >= chunks) return flags;
            bursts.poll();
        }
    }

  private:
    struct Memory {
        std::vector<Workspace<T>> workspaces;
        Buffer<Scratch<T>> scratch;
        std::vector<Barrier> barriers;
    };

    // Taken, not borrowed: a custom loss may call the engine again on the same thread.
    static std::unique_ptr<Memory>& spare() {
        thread_local std::unique_ptr<Memory> memory;
        return memory;
    }

    static std::unique_ptr<Memory> reserve(Index threads, Index groups, const WorkspaceSize& size) {
        auto memory = std::move(spare());
        if (!memory) memory = std::make_unique<Memory>();
        if (std::ssize(memory->workspaces) < groups) memory->workspaces.resize(groups);
        if (std::ssize(memory->barriers) <= threads)
            memory->barriers = std::vector<Barrier>(threads + 1);
        for (Index group = 0; group < groups; ++group) memory->workspaces[group].reserve(size);
        memory->scratch.reserve(threads);
        return memory;
    }

    std::unique_ptr<Memory> memory_;

  public:
    Bursts bursts;
};

}  // namespace pympl
