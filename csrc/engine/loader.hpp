// Fills a thread's rows of a chunk from the caller's data, converting as it goes.
#pragma once

#include "engine/data.hpp"
#include "engine/plan.hpp"

namespace pympl {

// Whether the first layer can read these inputs without their being made dense.
template <class T>
bool reads_sparse(const Plan<T>& plan, const Inputs& inputs) {
    return inputs.sparse != nullptr && plan.takes_sparse;
}

template <class T>
WorkspaceSize workspace_size(const Plan<T>& plan, const Inputs& inputs, bool sparse, Index heads) {
    return {0, sparse ? plan.hidden_elements : plan.row_elements,
            inputs.sparse != nullptr ? inputs.sparse->longest_row : 0, heads, plan.partial_sums};
}

// The most rows of a chunk that keep its workspace bounded.
template <class T>
Index rows_that_fit(const WorkspaceSize& size) {
    constexpr Index kBytes = Index{32} << 20;
    return std::max<Index>(2, kBytes / static_cast<Index>(sizeof(T)) /
                                  (size.row_elements + 2 * size.sparse_row_entries));
}

// Notes which rows of the data the thread's rows are, from `position` of the selection on.
template <class T>
const Index* number_rows(const Pass<T>& pass, const Selection& selection, Index position) {
    const Range own = pass.own_rows();
    Index* numbers = pass.workspace.row_numbers.data();
    for (Index i = own.begin; i < own.end; ++i) numbers[i] = selection[position + i];
    return numbers + own.begin;
}

// Asks for the rows of a thread's next chunk, in instalments between the stages of this one. Short
// shuffled rows would otherwise each be waited for.
class RowFetcher {
  public:
    static constexpr Index kInstalments = 4;
    static constexpr Index kMostBytes = 65536;  // more would only be waited for sooner

    RowFetcher(const Data& data, const Selection& order, Range positions)
        : data_(data), order_(order), positions_(positions) {
        const Source& inputs = data.inputs.dense;
        const bool contiguous = inputs.column_bytes > 0 && inputs.column_bytes <= 8;
        row_bytes_ = inputs.columns * inputs.column_bytes;
        if (order.numbers == nullptr || !contiguous || positions.size() * row_bytes_ > kMostBytes)
            positions_ = {};
    }

    // Inline, or GCC takes it for a call with no effect and drops it.
    PYMPL_INLINE void fetch(Index instalment) const {
        const Range part = split(positions_.size(), kInstalments, instalment);
        for (Index at = positions_.begin + part.begin;
             at < std::min(positions_.begin + part.end, order_.count); ++at) {
            const Index row = order_[at];
            const std::byte* inputs = data_.inputs.dense.data + row * data_.inputs.dense.row_bytes;
            for (Index byte = 0; byte < row_bytes_; byte += kLineBytes)
                __builtin_prefetch(inputs + byte, 0, 2);
            __builtin_prefetch(inputs + row_bytes_ - 1, 0, 2);
            if (const auto& targets = data_.labels[0].targets)
                __builtin_prefetch(targets->data + row * targets->row_bytes, 0, 2);
        }
    }

  private:
    const Data& data_;
    const Selection& order_;
    Range positions_;
    Index row_bytes_;
};

// Into `slot`, or into the sparse rows if the pass reads those. Returns whether all is finite, if
// asked to check.
template <class T>
bool load_inputs(const Pass<T>& pass, const Slot& slot, const Inputs& inputs, const Index* numbers,
                 bool check) {
    const Range own = pass.own_rows();
    if (inputs.sparse == nullptr) {
        pass.kernels.gather(pass[slot].slice(own), inputs.dense, numbers);
        return !check || pass.kernels.all_finite(pass[slot].slice(own));
    }
    const Csr& matrix = *inputs.sparse;
    const SparseRows<T> out = pass.workspace.sparse_rows(pass.rows).slice(own);
    bool finite = true;
    for (Index i = 0; i < out.rows; ++i) {
        const Range entries = matrix.entries(numbers[i]);
        const Matrix<T> values{out.values + i * out.stride, 1, entries.size(), 0};
        std::int32_t* columns = out.columns + i * out.stride;
        const Source from_entry{
            matrix.values.data, 0, 0, matrix.values.row_bytes, matrix.values.row_bytes,
            matrix.values.dtype};
        pass.kernels.gather(values, from_entry, &entries.begin);
        for (Index k = 0; k < entries.size(); ++k)
            columns[k] = static_cast<std::int32_t>(matrix.column(entries.begin + k));
        out.counts[i] = static_cast<std::int32_t>(entries.size());
        finite = finite && (!check || pass.kernels.all_finite(values));
        if (pass.sparse_input) continue;
        T* dense = pass[slot].row(own.begin + i);
        std::fill_n(dense, slot.width, T{0});
        for (Index k = 0; k < entries.size(); ++k) dense[columns[k]] = values.data[k];
    }
    return finite;
}

// Both get one column for each output: class indices become rows of zeros and a one. Weights are
// left alone where a head has none.
template <class T>
void load_labels(const Pass<T>& pass, const Slot& target_slot, const Slot& weight_slot,
                 const std::vector<Head>& heads, const Data& data, const Index* numbers) {
    Range across;
    for (std::size_t index = 0; index < heads.size(); ++index) {
        across = {across.end, across.end + heads[index].width};
        const Labels& labels = data.labels[index];
        const auto load = [&](const Slot& slot, const Source& source, const auto& widen) {
            const Matrix<T> out = pass[slot].block(pass.own_rows(), across);
            pass.kernels.gather({out.data, out.rows, source.columns, out.stride}, source, numbers);
            if (source.columns < out.columns) widen(out);
        };
        if (labels.targets) load(target_slot, *labels.targets, pass.kernels.one_hot);
        if (labels.weights) load(weight_slot, *labels.weights, pass.kernels.spread);
    }
}

}  // namespace pympl
