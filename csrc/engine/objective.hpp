// The losses of all heads: their gradient by the outputs, and their totals.
#pragma once

#include <exception>

#include "engine/data.hpp"
#include "engine/plan.hpp"

namespace pympl {

// Sums over rows, for one head. A cache line each, as different threads add to neighbours.
struct alignas(kLineBytes) Totals {
    double loss = 0;
    double score = 0;
    double counted = 0;
};

template <class T>
class Objective {
  public:
    Objective(std::vector<Head> all, Index outputs) : heads(std::move(all)) {
        Index covered = 0;
        for (const Head& head : heads) {
            require(head.width > 0 && head.width <= outputs - covered,
                    "the losses cover more outputs than the model has");
            require(head.pos_weight.empty() || std::ssize(head.pos_weight) == head.width,
                    "pos_weight needs one value for each output");
            pos_weights_.emplace_back(head.pos_weight.begin(), head.pos_weight.end());
            covered += head.width;
        }
        require(covered == outputs, "the losses must cover all of the model's outputs");
    }

    [[nodiscard]] Index count() const { return std::ssize(heads); }
    [[nodiscard]] Index report_size() const { return 2 + 2 * count(); }
    // A custom loss runs on the caller's thread, so all threads must work as one team.
    [[nodiscard]] bool calls_out() const {
        return std::ranges::any_of(heads,
                                   [](const Head& head) { return static_cast<bool>(head.custom); });
    }

    // Tallies the thread's rows, and in a plan with gradients starts the backward pass.
    Flags apply(const Pass<T>& pass, const Plan<T>& plan, const Data& data, double scale) {
        const Op<T>& output = plan.output();
        if (!output.gradient.exists()) return apply_heads(pass, plan, data, {}, scale);
        Flags flags = 0;
        output.receive_gradient(pass, pass.own_rows(), [&](const Matrix<T>& gradient) {
            flags = apply_heads(pass, plan, data, gradient, scale);
        });
        return flags;
    }

    // Adds a whole chunk's tallies to one Totals for each head.
    void add_tallies(const Pass<T>& pass, Totals* totals, double loss_factor) const {
        for (Index head = 0; head < count(); ++head) {
            const Matrix<T> tallies = pass.workspace.tallies_of(head, pass.rows);
            Totals sum;
            for (Index i = 0; i < pass.rows; ++i) {
                sum.loss += tallies.row(0)[i];
                sum.score += tallies.row(1)[i];
                sum.counted += tallies.row(2)[i];
            }
            totals[head].loss += loss_factor * sum.loss;
            totals[head].score += sum.score;
            totals[head].counted += sum.counted;
        }
    }

    // `totals` is (parts, heads), and is added in that order.
    void write_report(double* report, const std::vector<Totals>& totals, Index rows,
                      double penalty) const {
        report[0] = 0;
        report[1] = penalty;
        for (Index head = 0; head < count(); ++head) {
            Totals sum;
            for (Index at = head; at < std::ssize(totals); at += count()) {
                sum = {sum.loss + totals[at].loss, sum.score + totals[at].score,
                       sum.counted + totals[at].counted};
            }
            report[2 + 2 * head] = sum.loss / static_cast<double>(rows);
            report[3 + 2 * head] = sum.score / sum.counted;
            report[0] += heads[head].weight * report[2 + 2 * head];
        }
    }

    // No exception may leave a parallel region, so one from a custom loss waits here.
    void rethrow(Flags flags) {
        if ((flags & kThrew) != 0) std::rethrow_exception(std::exchange(thrown_, nullptr));
    }

    const std::vector<Head> heads;

  private:
    Flags apply_heads(const Pass<T>& pass, const Plan<T>& plan, const Data& data,
                      const Matrix<T>& gradient, double scale) {
        const Range own = pass.own_rows();
        Flags flags = 0;
        Range across;
        for (Index index = 0; index < count(); ++index) {
            const Head& head = heads[index];
            across = {across.end, across.end + head.width};
            const Matrix<T> weights =
                data.labels[index].weights ? pass[plan.weights].block(own, across) : Matrix<T>{};
            // A custom loss's derivative stands in for the targets of a linear loss.
            if (head.custom) flags |= call_out(pass, plan, head, across);
            const LossTask<T> task{
                .kind = head.custom ? LossKind::linear : head.kind,
                .outputs = pass[plan.output().value].block(own, across),
                .targets = pass[plan.targets].block(own, across),
                .weights = weights,
                .gradient = gradient.block({0, own.size()}, across),
                .tallies = pass.workspace.tallies_of(index, pass.rows).block({0, 3}, own),
                .scale = static_cast<T>(scale * head.weight),
                .smoothing = static_cast<T>(head.smoothing),
                .delta = static_cast<T>(head.delta),
                .ceiling = static_cast<T>(head.ceiling),
                .pos_weight = head.pos_weight.empty() ? nullptr : pos_weights_[index].data(),
            };
            pass.kernels.loss(task);
            for (Index i = 0; head.custom && i < own.size(); ++i) {
                const T weight = weights.data == nullptr ? 1 : *weights.row(i);
                task.tallies.row(0)[i] =
                    weight == 0
                        ? 0
                        : weight * pass[plan.other_targets].row(own.begin + i)[across.begin];
            }
            if (!pass.kernels.all_finite(task.tallies.slice({0, 1}))) flags |= kNotFinite;
        }
        return flags;
    }

    // Leaves the derivatives in the targets, and the losses in the first of the other targets.
    Flags call_out(const Pass<T>& pass, const Plan<T>& plan, const Head& head, Range across) {
        const auto source_of = [](const auto& matrix) {
            constexpr auto kSize = static_cast<Index>(sizeof *matrix.data);
            return Source{reinterpret_cast<const std::byte*>(matrix.data),
                          matrix.rows,
                          matrix.columns,
                          matrix.stride * kSize,
                          kSize,
                          kSize == 4 ? Dtype::f32 : Dtype::f64};
        };
        Flags flags = pass.team.barrier();
        if (pass.team.rank != 0) return pass.team.barrier();
        try {
            const DenormalMode keep_denormals(false);
            const Range all{0, pass.rows};
            std::vector<double> answer(pass.rows * (1 + head.width));
            const Matrix<double> both{answer.data(), pass.rows, 1 + head.width, 1 + head.width};
            if (!thrown_) {
                head.custom(source_of(pass[plan.output().value].block(all, across)),
                            pass.workspace.row_numbers.data(), both.block(all, {0, 1}),
                            both.block(all, {1, both.columns}));
            }
            for (Index i = 0; i < pass.rows; ++i) {
                pass[plan.other_targets].row(i)[across.begin] = static_cast<T>(*both.row(i));
                std::copy_n(both.row(i) + 1, head.width, pass[plan.targets].row(i) + across.begin);
            }
        } catch (...) {
            thrown_ = std::current_exception();
            flags = kThrew;
        }
        return pass.team.barrier(flags);
    }

    std::vector<std::vector<T>> pos_weights_;
    std::exception_ptr thrown_;
};

}  // namespace pympl
