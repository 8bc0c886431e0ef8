// Parameters, the layers that use them, and prediction.
#pragma once

#include <bit>

#include "engine/checks.hpp"
#include "engine/loader.hpp"
#include "engine/packing.hpp"
#include "engine/planner.hpp"
#include "kernels/dispatch.hpp"

namespace pympl {

// Holds a flag for as long as it lives, or refuses to start.
class Claim {
  public:
    Claim(std::atomic<bool>& taken, const char* refusal) : taken_(taken) {
        if (taken.exchange(true)) throw std::runtime_error(refusal);
    }
    ~Claim() { taken_ = false; }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

  private:
    std::atomic<bool>& taken_;
};

template <class T>
class Network {
  public:
    using Value = T;

    Network(Index inputs, std::vector<LayerSpec> specs, const std::vector<Shape>& tensors,
            const Kernels<T>& table = kernels_of<T>())
        : kernels(table),
          layers(std::move(specs)),
          parameters(tensors, layers, kernels.narrow_limit),
          plan(Planner<T>(kernels, parameters, Purpose::predict).build(inputs, layers)) {}

    [[nodiscard]] Index inputs() const { return plan.input().value.width; }
    [[nodiscard]] Index outputs() const { return plan.output().value.width; }

    // About how long one row takes, going forward.
    [[nodiscard]] double row_cycles(const Inputs& data) const {
        return plan.multiply_adds(data.entries_per_row()) / static_cast<double>(2 * kernels.lanes);
    }

    // `out` has one row for each selected row. Any number of threads may predict at once.
    void predict(const Inputs& data, const Selection& rows, const Matrix<T>& out,
                 const Control& control) const {
        const Flags flags = run_forward(data, rows, cut(data, rows.count, 0), true, false, control,
                                        [&](const Pass<T>& pass, Index /*chunk*/) {
                                            copy_rows(pass, plan.output().value, out);
                                            return Flags{0};
                                        });
        if (flags == 0) return;
        Checker<T>(kernels, control, "").check_finite(data);
        refuse("X has NaN or infinity; expected finite numbers");
    }

    // The thread's rows of a slot, to their place in `out`.
    static void copy_rows(const Pass<T>& pass, const Slot& slot, const Matrix<T>& out) {
        const Range own = pass.own_rows();
        pass.kernels.copy(out.slice({pass.first_row + own.begin, pass.first_row + own.end}),
                          pass[slot].slice(own));
    }

    struct Chunks {
        Index count;
        WorkspaceSize size;
    };

    // By shape alone. Few chunks are a power of two, which teams divide evenly.
    [[nodiscard]] Chunks cut(const Inputs& data, Index rows, Index heads) const {
        WorkspaceSize size = workspace_size(plan, data, reads_sparse(plan, data), heads);
        size.rows = rows;
        if (rows <= 2) return {std::min<Index>(rows, 1), size};
        // Large weights need more rows to repay their fetching; giant ones fewer, to notice Ctrl-C.
        const double cycles = row_cycles(data);
        const auto fitting = std::min(static_cast<double>(rows_that_fit<T>(size)), 1e8 / cycles);
        Index count = ceil_div(
            rows, static_cast<Index>(std::clamp(fitting, 2.0, cycles > 10000 ? 256.0 : 128.0)));
        if (count < 64)
            count = std::min(rows,
                             static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(count))));
        size.rows = ceil_div(rows, count);
        return {count, size};
    }

    // Takes each chunk through the network, then calls finish(pass, chunk) on each of its threads.
    template <class Finish>
    Flags run_forward(const Inputs& data, const Selection& rows, const Chunks& chunks, bool check,
                      bool together, const Control& control, const Finish& finish) const {
        if (rows.count == 0) return 0;
        const Index threads =
            threads_for(row_cycles(data) * static_cast<double>(rows.count), control);
        const bool sparse = reads_sparse(plan, data);
        // Packing reads each weight once more, which only many rows repay.
        std::optional<PackedForPrediction<T>> packing;
        if (rows.count >= 256) packing.emplace(kernels, parameters, plan, sparse, patterns_);
        Crew<T> crew(threads, together ? 1 : chunks.count, chunks.size, control);
        return crew.for_each_chunk(chunks.count, together, [&](const Team& team, Index chunk) {
            const Range part = split(rows.count, chunks.count, chunk);
            const Pass<T> pass{.kernels = kernels,
                               .parameters = parameters,
                               .workspace = crew.workspace(team),
                               .scratch = crew.scratch(team),
                               .team = team,
                               .rows = part.size(),
                               .sparse_input = sparse,
                               .first_row = part.begin,
                               .packed = packing ? packing->packed() : nullptr};
            const bool finite = load_inputs(pass, plan.input().value, data,
                                            number_rows(pass, rows, part.begin), check);
            plan.forward(pass);
            return finish(pass, chunk) | (finite ? 0 : kNotFinite);
        });
    }

    const Kernels<T>& kernels;
    const std::vector<LayerSpec> layers;
    Parameters<T> parameters;
    const Plan<T> plan;
    std::atomic<bool> training{false};

  private:
    mutable PatternCache patterns_;
};

}  // namespace pympl
