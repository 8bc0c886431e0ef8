// A network as a list of ops over the slots of a workspace: the one forward and backward pass.
#pragma once

#include <memory>
#include <vector>

#include "engine/dense_op.hpp"

namespace pympl {

enum class Purpose : std::uint8_t {
    predict,        // no gradients and no dropout; slots are reused
    train,          // gradients of the parameters
    differentiate,  // and of the inputs
    trace,          // and nothing fused, so that each layer's value and gradient can be read
};

template <class T>
struct Plan {
    std::vector<std::unique_ptr<Op<T>>> ops;  // the first stands for the input
    std::vector<const Op<T>*> layer_results;  // in a trace: of the input, then of each layer
    Slot targets;
    Slot weights;
    Slot other_targets;  // mixup's partner
    Slot other_weights;
    Slot other_input;                   // also the source of a moved image
    Index row_elements = 0;             // of the workspace
    Index hidden_elements = 0;          // the same without a dense input
    Index partial_sums = 0;             // elements that dense layers need for their segments
    std::vector<Index> untied_weights;  // of dense layers, with a row for each input
    bool takes_sparse = false;

    [[nodiscard]] const Op<T>& input() const { return *ops.front(); }
    [[nodiscard]] const Op<T>& output() const { return *ops.back(); }

    // For each row, if a row of the input has this many entries.
    [[nodiscard]] double multiply_adds(double input_entries) const {
        double total = 0;
        for (const auto& op : ops) total += op->multiply_adds;
        if (!takes_sparse) return total;
        return total - ops[1]->multiply_adds *
                           (1 - input_entries / static_cast<double>(input().value.width));
    }

    // Begins and ends with each thread at its own rows.
    void forward(const Pass<T>& pass) const {
        bool cut = false;
        for (const auto& op : ops) {
            op->forward(pass, share_of(pass, *op, false, cut));
        }
        if (cut) pass.team.barrier();
    }

    // Fills the gradient of ops[first] and of those after it. Returns with a barrier still owed.
    void backward(const Pass<T>& pass, Index first) const {
        bool cut = false;
        for (Index index = std::ssize(ops) - 1; index > first; --index) {
            const Block share = share_of(pass, *ops[index], true, cut);
            if (share.rows.size() > 0 && share.columns.size() > 0)
                ops[index]->backward(pass, share);
        }
    }

  private:
    // Waits for the team if this op or the one before it is cut by columns.
    static Block share_of(const Pass<T>& pass, const Op<T>& op, bool backward, bool& cut) {
        const Team& team = pass.team;
        const Index parts = team.size == 1 ? 1 : op.column_parts(pass, backward);
        if (cut || parts > 1) team.barrier();
        cut = parts > 1;
        return block_of<T>(team.rank, team.size, parts, pass.rows,
                           (backward ? *op.previous : op).value.width);
    }
};

}  // namespace pympl
