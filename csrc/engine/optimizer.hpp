// Turns gradients into new weights: the update rules, penalties, clipping and constraints.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/parameters.hpp"
#include "engine/team.hpp"

namespace pympl {

// What changes from one step to the next.
struct StepScalars {
    double rate = 0;
    double penalty_scale = 1;
    double first_correction = 1;  // Adam's bias corrections
    double root_correction = 1;
};

template <class T>
class Optimizer {
  public:
    Optimizer(const Kernels<T>& kernels, const Parameters<T>& parameters, const Rule& rule,
              std::vector<TensorSettings> settings)
        : kernels_(kernels), parameters_(parameters), rule_(rule), settings_(std::move(settings)) {
        require(std::ssize(settings_) == parameters.count(), "each tensor needs its settings");
        if (rule.adam || rule.momentum != 0) first_.reserve(parameters.size());
        if (rule.adam) second_.reserve(parameters.size());
        for (Index index = 0; index < parameters.count(); ++index) {
            const Tensor& tensor = parameters.tensor(index);
            const Index parts = std::clamp<Index>(tensor.rows * tensor.stride / 1024, 1,
                                                  std::min<Index>(tensor.rows, 512));
            for (Index part = 0; part < parts; ++part)
                pieces_.push_back({index, split(tensor.rows, parts, part)});
            shrinks_groups_ |= !frozen(index) && settings_[index].group_lasso > 0;
            limits_groups_ |= !frozen(index) && settings_[index].max_norm > 0;
        }
        squares_.resize(pieces_.size());
        penalties_.resize(pieces_.size());
    }

    [[nodiscard]] const Rule& rule() const { return rule_; }
    [[nodiscard]] bool frozen(Index tensor) const { return settings_[tensor].frozen; }
    [[nodiscard]] bool acts_on_groups(Index tensor) const {
        return settings_[tensor].group_lasso > 0 || settings_[tensor].max_norm > 0;
    }
    // The same rule and settings, with zero moments, for other tensors.
    [[nodiscard]] Optimizer blank_for(const Parameters<T>& parameters) const {
        return {kernels_, parameters, rule_, settings_};
    }
    // Whether a block of weights can be updated before the whole gradient is known.
    [[nodiscard]] bool acts_on_blocks() const { return rule_.clip_norm <= 0; }

    // Null for those that the rule lacks.
    [[nodiscard]] std::array<T*, 2> moments() const { return {first_.data(), second_.data()}; }

    [[nodiscard]] Trainable<T> part_of(Index index, Range down, Range across) const {
        const auto block = [&](T* buffer) {
            return parameters_.tensor(index).in(buffer).block(down, across);
        };
        return {block(parameters_.data()), block(first_.data()), block(second_.data())};
    }

    // `step` counts from 1.
    [[nodiscard]] StepScalars scalars(Index step, double rate, double penalty_scale) const {
        if (!rule_.adam) return {rate, penalty_scale};
        const auto power = static_cast<double>(step);
        return {rate, penalty_scale, 1 / (1 - std::pow(rule_.momentum, power)),
                1 / std::sqrt(1 - std::pow(rule_.beta2, power))};
    }

    // Updates the block of a tensor whose corner is at (row, column).
    [[nodiscard]] Flags update(Index tensor, const Matrix<T>& gradient, Index row, Index column,
                               const Update<T>& rule) const {
        const Trainable<T> block =
            part_of(tensor, {row, row + gradient.rows}, {column, column + gradient.columns});
        return kernels_.update(block, gradient, rule) ? 0 : kNotFinite;
    }

    [[nodiscard]] Update<T> update_for(Index tensor, const StepScalars& step) const {
        const TensorSettings& own = settings_[tensor];
        const double rate = step.rate * own.rate_scale;
        const double inside = rule_.rate_in_velocity ? rate : 1;
        const double l1 = own.l1 * step.penalty_scale;
        const double group_lasso = own.group_lasso * step.penalty_scale;
        const UpdateKind plain = rule_.momentum != 0 ? UpdateKind::momentum : UpdateKind::sgd;
        return {
            .kind = rule_.adam ? UpdateKind::adam : plain,
            .nesterov = rule_.nesterov,
            .keep_zeros = parameters_.pruned(tensor),
            .gradient_scale = static_cast<T>(inside),
            .l2 = static_cast<T>(inside * own.l2 * step.penalty_scale),
            .decay = static_cast<T>(1 - rate * rule_.weight_decay * own.decay_scale),
            .rate = static_cast<T>(rule_.rate_in_velocity ? 1 : rate * step.first_correction),
            .momentum = static_cast<T>(rule_.momentum),
            .momentum_complement = static_cast<T>(1 - rule_.momentum),
            .beta2 = static_cast<T>(rule_.beta2),
            .beta2_complement = static_cast<T>(1 - rule_.beta2),
            .root_scale = static_cast<T>(step.root_correction),
            .epsilon =
                static_cast<T>(rule_.epsilon * (rule_.raw_epsilon ? step.root_correction : 1)),
            // Or a weight that has seen no gradient yet would be zeroed in one step.
            .least_divisor =
                static_cast<T>(std::max<double>(l1 + group_lasso, std::numeric_limits<T>::min())),
            // A steady gradient moves a weight 1 / (1 - momentum) times as far, and so must these.
            .shrink_rate =
                static_cast<T>(rule_.adam ? rate : rate / std::max(1 - rule_.momentum, 1e-3)),
            .l1 = static_cast<T>(l1),
            .group_lasso = static_cast<T>(group_lasso),
        };
    }

    // The following are called by a whole team at once. `gradients` holds `shards` buffers.

    Flags sum_and_update(const Team& team, T* gradients, Index shards, const StepScalars& step) {
        const bool clips = !acts_on_blocks();
        const double clip = clips ? sum_and_clip(team, gradients, shards, step) : 1;
        if (!std::isfinite(clip)) return kNotFinite;
        Flags flags = 0;
        for_own_pieces(team, [&](Index /*number*/, const Piece& piece) {
            if (frozen(piece.tensor)) return;
            Update<T> rule = update_for(piece.tensor, step);
            rule.gradient_scale *= static_cast<T>(clip);
            if (clips) rule.l2 = 0;
            flags |= update(piece.tensor, sum_shards(piece, gradients, clips ? 1 : shards),
                            piece.rows.begin, 0, rule);
        });
        return team.barrier(flags);
    }

    // Leaves the gradient of loss + penalty in the first buffer.
    void sum_with_penalties(const Team& team, T* gradients, Index shards,
                            double penalty_scale) const {
        for_own_pieces(team, [&](Index /*number*/, const Piece& piece) {
            const Matrix<T> gradient = sum_with_l2(piece, gradients, shards, penalty_scale);
            const auto l1 = static_cast<T>(settings_[piece.tensor].l1 * penalty_scale);
            const Matrix<T> weights = parameters_[piece.tensor].slice(piece.rows);
            for (Index i = 0; l1 != 0 && i < weights.rows; ++i) {
                for (Index j = 0; j < weights.columns; ++j) {
                    if (weights.row(i)[j] != 0)
                        gradient.row(i)[j] += std::copysign(l1, weights.row(i)[j]);
                }
            }
        });
        if (!shrinks_groups_) return;
        team.barrier();
        if (team.rank != 0) return;
        for_each_group([&](Index tensor, Range down, Range across, double norm) {
            const double factor =
                norm > 0 ? settings_[tensor].group_lasso * penalty_scale / norm : 0;
            kernels_.add_scaled(parameters_.tensor(tensor).in(gradients).block(down, across),
                                parameters_[tensor].block(down, across), static_cast<T>(factor));
        });
    }

    // The steps that need whole groups of updated weights.
    void constrain(const Team& team, const StepScalars& step) const {
        // An input's weights are a row of a transposed tensor, and a unit's are a column.
        if (shrinks_groups_) {
            for_own_groups(team, &TensorSettings::group_lasso, true,
                           [&](Index tensor, const Trainable<T>& block, bool rows) {
                               kernels_.shrink_groups(block, rows, update_for(tensor, step));
                           });
        }
        if (limits_groups_) {
            for_own_groups(team, &TensorSettings::max_norm, false,
                           [&](Index tensor, const Trainable<T>& block, bool rows) {
                               kernels_.limit_groups(block.weights, rows,
                                                     static_cast<T>(settings_[tensor].max_norm));
                           });
        }
    }

    // Adds `factor` times the present L1 and L2 penalties to a running total.
    void tally_penalty(const Team& team, double factor) {
        for_own_pieces(team, [&](Index number, const Piece& piece) {
            const TensorSettings& own = settings_[piece.tensor];
            if (own.l1 == 0 && own.l2 == 0) return;
            const Norms norms = kernels_.norms(parameters_[piece.tensor].slice(piece.rows));
            penalties_[number] += factor * (own.l1 * norms.absolute + own.l2 / 2 * norms.squared);
        });
    }

    // Returns and clears that total, with the group lasso's present penalty added. One thread.
    double take_penalty() {
        double total = std::accumulate(penalties_.begin(), penalties_.end(), 0.0);
        clear_penalty();
        for_each_group([&](Index tensor, Range, Range, double norm) {
            total += settings_[tensor].group_lasso * norm;
        });
        return total;
    }
    void clear_penalty() { std::ranges::fill(penalties_, 0.0); }

  private:
    // Cut by shape alone, so that sums over pieces do not depend on the thread count.
    struct Piece {
        Index tensor;
        Range rows;
    };

    // A thread owns the pieces whose middle lies in its share of the buffer.
    template <class Body>
    void for_own_pieces(const Team& team, const Body& body) const {
        const Range own = team.share(parameters_.size());
        const auto middle = [&](const Piece& piece) {
            const Tensor& tensor = parameters_.tensor(piece.tensor);
            return tensor.offset + (piece.rows.begin + piece.rows.end) * tensor.stride / 2;
        };
        for (auto piece = std::ranges::lower_bound(pieces_, own.begin, {}, middle);
             piece != pieces_.end() && middle(*piece) < own.end; ++piece) {
            body(piece - pieces_.begin(), *piece);
        }
    }

    template <class Body>
    void for_own_groups(const Team& team, double TensorSettings::* strength, bool of_inputs,
                        const Body& body) const {
        for (Index index = 0; index < parameters_.count(); ++index) {
            if (frozen(index) || settings_[index].*strength <= 0) continue;
            const Tensor& tensor = parameters_.tensor(index);
            const bool rows = tensor.transposed == of_inputs;
            const Range own = team.share(rows ? tensor.rows : tensor.columns, kLine<T>);
            body(index,
                 part_of(index, rows ? own : Range{0, tensor.rows},
                         rows ? Range{0, tensor.columns} : own),
                 rows);
        }
        team.barrier();
    }

    // Calls body(tensor, down, across, norm) for each group of the group lasso.
    template <class Body>
    void for_each_group(const Body& body) const {
        for (Index index = 0; index < parameters_.count(); ++index) {
            const Tensor& tensor = parameters_.tensor(index);
            for (Index input = 0; settings_[index].group_lasso > 0 && input < tensor.shape.columns;
                 ++input) {
                const Range down =
                    tensor.transposed ? Range{input, input + 1} : Range{0, tensor.rows};
                const Range across =
                    tensor.transposed ? Range{0, tensor.columns} : Range{input, input + 1};
                body(index, down, across,
                     std::sqrt(kernels_.norms(parameters_[index].block(down, across)).squared));
            }
        }
    }

    Matrix<T> sum_shards(const Piece& piece, T* gradients, Index shards) const {
        const Tensor& tensor = parameters_.tensor(piece.tensor);
        const Matrix<T> sum = tensor.in(gradients).slice(piece.rows);
        // As one long row, padding and all.
        const Matrix<T> flat{sum.data, 1, sum.rows * sum.stride, 0};
        for (Index shard = 1; shard < shards; ++shard) {
            kernels_.add(flat, flat, {flat.data + shard * parameters_.size(), 1, flat.columns, 0});
        }
        return sum;
    }

    Matrix<T> sum_with_l2(const Piece& piece, T* gradients, Index shards,
                          double penalty_scale) const {
        const Matrix<T> sum = sum_shards(piece, gradients, shards);
        const auto l2 = static_cast<T>(settings_[piece.tensor].l2 * penalty_scale);
        if (l2 != 0) kernels_.add_scaled(sum, parameters_[piece.tensor].slice(piece.rows), l2);
        return sum;
    }

    // Returns the factor that brings the gradient, with its L2 part, within the limit.
    double sum_and_clip(const Team& team, T* gradients, Index shards, const StepScalars& step) {
        for_own_pieces(team, [&](Index number, const Piece& piece) {
            if (frozen(piece.tensor)) return;
            squares_[number] =
                kernels_.norms(sum_with_l2(piece, gradients, shards, step.penalty_scale)).squared;
        });
        team.barrier();
        const double norm = std::sqrt(std::accumulate(squares_.begin(), squares_.end(), 0.0));
        return std::isfinite(norm) ? std::min(1.0, rule_.clip_norm / (norm + 1e-6)) : norm;
    }

    const Kernels<T>& kernels_;
    const Parameters<T>& parameters_;
    Rule rule_;
    std::vector<TensorSettings> settings_;
    Buffer<T> first_;
    Buffer<T> second_;
    std::vector<Piece> pieces_;
    std::vector<double> squares_;
    std::vector<double> penalties_;
    bool shrinks_groups_ = false;
    bool limits_groups_ = false;
};

}  // namespace pympl
