// The dense layer: three products, and how a team cuts each of them.
#pragma once

#include <limits>

#include "engine/op.hpp"

namespace pympl {

// Into how many ranges of columns `threads` should cut an (m, k) by (k, n) product; the rest of
// the cut is by rows. Each thread fetches its columns of b and its rows of a. `meeting_cycles` is
// what a cut by columns costs beyond that.
template <class T>
Index best_column_parts(Index threads, Index m, Index k, Index n, double meeting_cycles) {
    constexpr double kFetchCycles = sizeof(T) / 16.0;
    constexpr double kMultiplyCycles = sizeof(T) / 128.0;
    Index best = 1;
    double least = std::numeric_limits<double>::infinity();
    for (Index parts = 1; parts <= threads; ++parts) {
        if (threads % parts != 0) continue;
        const auto rows = static_cast<double>(ceil_div(m, threads / parts));
        const auto columns = static_cast<double>(ceil_div(ceil_div(n, kLine<T>), parts) * kLine<T>);
        const double cycles = static_cast<double>(k) * (rows * columns * kMultiplyCycles +
                                                        (rows + columns) * kFetchCycles) +
                              (parts > 1 ? meeting_cycles : 0);
        if (cycles < least) {
            least = cycles;
            best = parts;
        }
    }
    return best;
}

template <class T>
Block block_of(Index rank, Index threads, Index column_parts, Index rows, Index columns) {
    if (threads == 1) return {{0, rows}, {0, columns}};
    return {split(rows, threads / column_parts, rank / column_parts),
            split(columns, column_parts, rank % column_parts, kLine<T>)};
}

// Sums that call finish(block, row, column), which must outlive them.
template <class T, class Finish>
Sums<T> sums_into(const Matrix<T>& start, const Matrix<T>& out, const Finish& finish) {
    return {start, out,
            [](const void* context, const Matrix<T>& block, Index row, Index column) {
                (*static_cast<const Finish*>(context))(block, row, column);
            },
            &finish};
}

template <class T>
void will_write(Sums<T>& sums, const Matrix<T>& first, const Matrix<T>& second = {},
                const Matrix<T>& third = {}) {
    sums.written[0] = first.data;
    sums.written[1] = second.data;
    sums.written[2] = third.data;
    sums.written_stride = first.stride;
}

// With a small batch, passing the weights between cores would cost more than using them. Each
// thread then keeps to the same rows of the weights in all three products, which makes the
// forward one a sum of segments. Their number comes from the shape alone.
inline constexpr Index kMostSegments = 16;
inline constexpr Index kMostSegmentedRows = 64;

inline Index segment_count(const Tensor& weights, Index batch_rows) {
    if (batch_rows > kMostSegmentedRows || weights.rows * weights.columns < 8192) return 1;
    // The partial sums should be small beside the weights.
    const Index worthwhile = weights.rows / (4 * std::max<Index>(batch_rows, 12));
    return power_of_two_within(worthwhile, kMostSegments);
}

inline Index most_partial_sums(const Tensor& weights) {
    return std::min(weights.rows / 4, kMostSegments * kMostSegmentedRows) * weights.stride;
}

template <class T>
class DenseOp final : public Op<T> {
  public:
    // The weights are stored with a row for each input, or else for each output.
    explicit DenseOp(bool row_per_input) : row_per_input_(row_per_input) {}

    [[nodiscard]] Index column_parts(const Pass<T>& pass, bool backward) const override {
        if (takes_sparse(pass) || packed(pass).pattern != nullptr) return 1;
        if (segments(pass) > 1) return pass.team.size;
        const Index depth = backward ? outputs() : inputs();
        const Index width = backward ? inputs() : outputs();
        // Two barriers, and the results pass from core to core.
        const double meeting =
            2000 + static_cast<double>(ceil_div(pass.rows * (depth + width), pass.team.size)) / 4;
        return best_column_parts<T>(pass.team.size, pass.rows, depth, width, meeting);
    }

    void forward(const Pass<T>& pass, Block share) const override {
        if (segments(pass) > 1) return forward_in_segments(pass, share);
        if (share.rows.size() == 0 || share.columns.size() == 0) return;
        const auto finish = [&](const Matrix<T>& block, Index row, Index column) {
            this->apply_tail(pass, block, share.rows.begin + row, share.columns.begin + column);
        };

        const Matrix<T> out = pass[this->value].block(share.rows, share.columns);
        Sums<T> sums = sums_into(bias(pass).block(share.rows, share.columns), out, finish);
        if (pass.team.size > 1)
            will_write(sums, out, pass[this->gradient].block(share.rows, share.columns));
        if (const auto [pattern, values] = packed(pass); pattern != nullptr) {
            pass.kernels.pruned_forward(pattern->view(), values,
                                        pass[this->previous->value].slice(share.rows), sums,
                                        pass.scratch);
        } else if (takes_sparse(pass)) {
            pass.kernels.multiply_sparse(pass.workspace.sparse_rows(pass.rows).slice(share.rows),
                                         weights(pass), !row_per_input_, sums);
        } else {
            multiply_by_weights(pass, pass[this->previous->value].slice(share.rows),
                                !row_per_input_, share.columns, sums);
        }
    }

    void backward(const Pass<T>& pass, Block share) const override {
        const Matrix<T> target = pass[this->previous->gradient].block(share.rows, share.columns);
        const auto times_slopes = [&](const Matrix<T>& block, Index row, Index column) {
            const Matrix<T> slopes =
                target.block({row, row + block.rows}, {column, column + block.columns});
            pass.kernels.times(slopes, slopes, block);
        };
        const Sums<T> sums = this->previous->tail.empty()
                                 ? Sums<T>{{}, target, nullptr, nullptr}
                                 : sums_into({}, shape_of(target), times_slopes);
        const Matrix<T> signal = pass[this->gradient].slice(share.rows);
        if (const auto [pattern, values] = packed(pass); pattern != nullptr) {
            return pass.kernels.pruned_backward(pattern->view(), values, signal, sums,
                                                pass.scratch);
        }
        multiply_by_weights(pass, signal, row_per_input_, share.columns, sums);
    }

    void parameter_gradients(const Pass<T>& pass, GradientSink<T>& sink) const override {
        if (!sink.optimizer.frozen(this->uses[0].tensor)) weight_gradient(pass, sink);
        if (this->uses.size() > 1) {
            vector_gradient(pass, sink, this->uses[1], pass.kernels.sum_rows, pass[this->gradient],
                            pass[this->gradient]);
        }
    }

  private:
    [[nodiscard]] Index inputs() const { return this->previous->value.width; }
    [[nodiscard]] Index outputs() const { return this->value.width; }
    [[nodiscard]] Matrix<T> weights(const Pass<T>& pass) const {
        return pass.parameters[this->uses[0].tensor];
    }
    [[nodiscard]] bool takes_sparse(const Pass<T>& pass) const {
        return pass.sparse_input && this->previous->previous == nullptr;
    }
    [[nodiscard]] Matrix<T> bias(const Pass<T>& pass) const {
        return this->uses.size() > 1 ? pass.parameters[this->uses[1].tensor].repeated(pass.rows)
                                     : Matrix<T>{};
    }
    [[nodiscard]] Packed<T> packed(const Pass<T>& pass) const {
        return pass.packed == nullptr ? Packed<T>{} : pass.packed[this->uses[0].tensor];
    }
    [[nodiscard]] Index segments(const Pass<T>& pass) const {
        if (!this->gradient.exists() || !row_per_input_ || takes_sparse(pass) ||
            packed(pass).pattern != nullptr)
            return 1;
        return segment_count(pass.parameters.tensor(this->uses[0].tensor), pass.rows);
    }
    static Matrix<T> shape_of(const Matrix<T>& matrix) {
        return {nullptr, matrix.rows, matrix.columns, 0};
    }

    // Chosen from the layer's shape, never from a thread's share of it: the kernels round
    // differently.
    [[nodiscard]] auto product_kernel(const Pass<T>& pass) const {
        const bool rounded = pass.bfloat16 && std::min(inputs(), outputs()) >= 64;
        return rounded ? pass.kernels.multiply_bfloat16 : pass.kernels.multiply;
    }

    void multiply_by_weights(const Pass<T>& pass, const Matrix<T>& a, bool transposed,
                             Range columns, const Sums<T>& sums) const {
        const Matrix<T> all = weights(pass);
        const Matrix<T> b = transposed ? all.slice(columns) : all.block({0, all.rows}, columns);
        const bool narrow =
            transposed && is_narrow(all.rows, all.columns, pass.kernels.narrow_limit);
        (narrow ? pass.kernels.multiply_narrow : product_kernel(pass))(
            {a, false, b, transposed, sums}, pass.scratch);
    }

    void forward_in_segments(const Pass<T>& pass, Block share) const {
        const Index count = segments(pass);
        const Range rows{0, pass.rows};
        const Matrix<T> all = weights(pass);
        const auto partial = [&](Index segment, Range columns) {
            return Matrix<T>{pass.workspace.partial_sums.data(), count * pass.rows, all.columns,
                             all.stride}
                .block({segment * pass.rows, (segment + 1) * pass.rows}, columns);
        };
        const Team& team = pass.team;
        const Index groups = team.groups_for(count);
        const Team group = Team{team.rank, team.size}.divide(groups);
        const Range columns = group.share(outputs(), kLine<T>);
        const Range own = split(count, groups, group.group);
        for (Index segment = own.begin; segment < own.end && columns.size() > 0; ++segment) {
            const Range depth = split(inputs(), count, segment, kLine<T>);
            const Sums<T> sums{segment == 0 ? bias(pass).block(rows, columns) : Matrix<T>{},
                               partial(segment, columns), nullptr, nullptr};
            product_kernel(pass)({pass[this->previous->value].block(rows, depth), false,
                                  all.block(depth, columns), false, sums},
                                 pass.scratch);
        }
        team.barrier();
        const Matrix<T> out = pass[this->value].block(rows, share.columns);
        for (Index segment = 1; segment < count; ++segment) {
            pass.kernels.add(out, segment == 1 ? partial(0, share.columns) : out,
                             partial(segment, share.columns));
        }
        this->apply_tail(pass, out, 0, share.columns.begin);
    }

    // It depends on the tensor alone, so that one thread meets every use of a tied block. Small
    // tensors go to different threads in turn.
    [[nodiscard]] Block own_weights(const Pass<T>& pass, const Tensor& tensor) const {
        const Index threads = pass.team.size;
        if (threads == 1) return {{0, tensor.rows}, {0, tensor.columns}};
        if (segment_count(tensor, pass.rows) > 1 && tensor.rows >= threads * kLine<T>)
            return {pass.team.share(tensor.rows, kLine<T>), {0, tensor.columns}};
        const Index parts =
            std::clamp<Index>((pass.rows + 16) * tensor.rows * tensor.stride / 65536, 1, threads);
        const Index rank = (pass.team.rank + this->uses[0].tensor / 2 * parts) % threads;
        if (rank >= parts) return {};
        const Index column_parts =
            best_column_parts<T>(parts, tensor.rows, pass.rows, tensor.columns, 0);
        return block_of<T>(rank, parts, column_parts, tensor.rows, tensor.columns);
    }

    void weight_gradient(const Pass<T>& pass, GradientSink<T>& sink) const {
        const Use& use = this->uses[0];
        const Tensor& tensor = pass.parameters.tensor(use.tensor);
        if (packed(pass).pattern != nullptr) return packed_gradient(pass, sink, tensor);
        const Block own = own_weights(pass, tensor);
        if (own.rows.size() == 0 || own.columns.size() == 0) return;
        const Matrix<T> stored = tensor.in(sink.buffer).block(own.rows, own.columns);
        const auto finish = [&](const Matrix<T>& block, Index row, Index column) {
            sink.finish(use, block, own.rows.begin + row, own.columns.begin + column);
        };
        Sums<T> sums = sums_into(sink.resumes(use) ? stored : Matrix<T>{},
                                 sink.updates(use) ? shape_of(stored) : stored, finish);
        if (sink.updates(use)) {
            const Trainable<T> block = sink.optimizer.part_of(use.tensor, own.rows, own.columns);
            // One thread has a small network's weights at hand already.
            if (pass.team.size > 1 || pass.parameters.size() > 50000)
                will_write(sums, block.weights, block.first, block.second);
        } else if (pass.team.has_company()) {
            will_write(sums, stored);
        }
        const Range all{0, pass.rows};
        const Range own_inputs = row_per_input_ ? own.rows : own.columns;
        const Matrix<T> signal =
            pass[this->gradient].block(all, row_per_input_ ? own.columns : own.rows);
        if (takes_sparse(pass)) {
            return pass.kernels.sparse_gradient(pass.workspace.sparse_rows(pass.rows), own_inputs,
                                                signal, !row_per_input_, sums, pass.scratch);
        }
        const Matrix<T> input = pass[this->previous->value].block(all, own_inputs);
        product_kernel(pass)(
            {row_per_input_ ? input : signal, true, row_per_input_ ? signal : input, false, sums},
            pass.scratch);
    }

    // In training, a packed tensor is the parameter itself.
    void packed_gradient(const Pass<T>& pass, GradientSink<T>& sink, const Tensor& tensor) const {
        constexpr Index kTermsInRow = Pattern::kColumns / PrunedGroup::kHeight;
        const Range own = pass.team.share(tensor.rows);
        if (own.size() == 0) return;
        const Matrix<T> all = tensor.in(sink.buffer);
        if (!sink.resume) std::fill(all.row(own.begin), all.row(own.end), T{0});
        pass.kernels.pruned_gradient(
            packed(pass).pattern->view(), {own.begin * kTermsInRow, own.end * kTermsInRow},
            pass[this->previous->value], pass[this->gradient], all.data, pass.scratch);
        sink.finish(this->uses[0], all.slice(own), own.begin, 0);
    }

    bool row_per_input_;
};

}  // namespace pympl
