// The one training loop: takes the batches of an epoch through forward, loss, backward and update.
#pragma once

#include <span>

#include "engine/augmenter.hpp"
#include "engine/network.hpp"
#include "engine/objective.hpp"
#include "engine/step_shape.hpp"

namespace pympl {

template <class T>
struct Job {
    const Network<T>& network;
    const Plan<T>& plan;
    Objective<T>& objective;
    const Parameters<T>* parameters;  // the network's, or a packed copy
    Optimizer<T>* optimizer;
    Buffer<T>& gradients;
    const Data& data;
    Index rows = 0;  // in an epoch
    Index batch_size = 0;
    std::uint64_t seed = 0;
    Index first_step = 0;
    Index* steps = nullptr;         // taken so far; kept up to date even when an exception follows
    std::span<const double> rates;  // one, or one for each step; none to get gradients only
    const Augmenter<T>* augmenter = nullptr;
    const Packed<T>* packed = nullptr;
    bool random = false;
    bool bfloat16 = false;
    bool whole_batches = false;
    // If set, each thread calls it once a chunk's gradients are complete.
    std::function<void(const Pass<T>&)> inspect;
};

template <class T>
class Stepper {
  public:
    Stepper(const Job<T>& job, const Control& control)
        : job_(job),
          sparse_(reads_sparse(job.plan, job.data.inputs) && job.augmenter == nullptr &&
                  (!job.whole_batches || job.batch_size <= Scratch<T>::kMasks)),
          size_(workspace_size(job.plan, job.data.inputs, sparse_, job.objective.count())),
          row_cycles_(3 * job.network.row_cycles(job.data.inputs)),
          full_(shape_of(std::min(job.batch_size, job.rows))),
          last_(shape_of((job.rows - 1) % job.batch_size + 1)),
          first_needed_(first_op_needed()),
          crew_(threads_for(step_cycles(), control), most_shards(), chunk_size(), control),
          totals_(most_shards() * job.objective.count()) {
        job.gradients.reserve(checked_size(most_shards(), job.parameters->size()));
    }

    void poll() { crew_.bursts.poll(); }

    // A short batch makes a noisy step. Where the order is free it comes first, so that an epoch,
    // and with it the run, does not end on that noise.
    void run_epoch(const Selection& order, bool short_first = false) {
        short_position_ = short_first ? 0 : job_.rows - last_.rows;
        std::ranges::fill(totals_, Totals{});
        job_.optimizer->clear_penalty();
        Cursor cursor{.step = *job_.steps};
        while (cursor.position < job_.rows) {
            poll();
            const Cursor start = cursor;
            Flags flags = 0;
            crew_.bursts.run([&](const Team& team) {
                Cursor own = start;
                const Flags found = run_burst(team, order, own);
                if (team.rank != 0) return;
                cursor = own;
                flags = found;
            });
            if (updates()) *job_.steps = cursor.step;
            job_.objective.rethrow(flags);
            if ((flags & kNotFinite) != 0) throw Diverged("the loss or an update is not finite");
        }
    }

    void write_report(double* report, bool with_penalty) const {
        if (with_penalty && !job_.optimizer->rule().per_batch_weight)
            job_.optimizer->tally_penalty({}, 1);
        job_.objective.write_report(report, totals_, job_.rows,
                                    with_penalty ? job_.optimizer->take_penalty() : 0);
    }

  private:
    struct Cursor {
        Index position = 0;  // of the batch in the epoch
        Index round = 0;
        Index step = 0;
        double scale = 0;  // of the batch's summed loss
    };

    [[nodiscard]] Index most_shards() const { return std::max(full_.shards, last_.shards); }
    [[nodiscard]] bool updates() const { return !job_.rates.empty(); }

    [[nodiscard]] WorkspaceSize chunk_size() const {
        WorkspaceSize size = size_;
        size.rows = std::max(full_.chunk_rows(), last_.chunk_rows());
        return size;
    }

    [[nodiscard]] StepShape shape_of(Index rows) const {
        return job_.whole_batches ? StepShape{rows}
                                  : cut_batch<T>(rows, job_.parameters->size(), size_, row_cycles_);
    }

    // What more threads could save. Weights that fit one core's cache count against it, since
    // they would pass from core to core; larger ones count for it.
    [[nodiscard]] double step_cycles() const {
        constexpr double kCacheBytes = 5e5;
        constexpr double kBytesInCycle = 8;
        constexpr double kUnsharedCyclesInOp = 50;
        const auto bytes = static_cast<double>(job_.parameters->size() * sizeof(T));
        return row_cycles_ * static_cast<double>(full_.rows) +
               (bytes > kCacheBytes ? bytes : -bytes) / kBytesInCycle -
               kUnsharedCyclesInOp * static_cast<double>(job_.plan.ops.size());
    }

    // Nothing before the first op that learns needs a gradient.
    [[nodiscard]] Index first_op_needed() const {
        if (job_.plan.input().gradient.exists()) return 0;
        const auto learns = [&](const Use& use) { return !job_.optimizer->frozen(use.tensor); };
        const auto& ops = job_.plan.ops;
        Index first = 0;
        while (first < std::ssize(ops) && std::ranges::none_of(ops[first]->uses, learns)) ++first;
        return first;
    }

    Flags run_burst(const Team& team, const Selection& order, Cursor& cursor) {
        // A look at the clock would be felt in each round of a very small network.
        const double round_cycles =
            1000 + row_cycles_ * static_cast<double>(full_.chunk_rows() * full_.shards) +
            static_cast<double>(job_.parameters->size());
        const auto rounds_between_looks = static_cast<Index>(1 + 1e5 / round_cycles);
        Flags flags = 0;
        for (Index countdown = rounds_between_looks; flags == 0 && cursor.position < job_.rows;) {
            if (--countdown == 0) countdown = rounds_between_looks;
            const bool pause =
                team.rank == 0 && countdown == rounds_between_looks && crew_.bursts.expired();
            flags = run_round(team, order, cursor, pause ? kPause : 0);
        }
        return flags;
    }

    // Every thread returns the same flags.
    Flags run_round(const Team& all, const Selection& order, Cursor& cursor, Flags flags) {
        const StepShape& shape = cursor.position == short_position_ ? last_ : full_;
        Optimizer<T>& optimizer = *job_.optimizer;
        if (cursor.round == 0) begin_step(all, order, shape, cursor);
        const bool final = cursor.round == shape.rounds - 1;
        const bool fused = final && updates() && shape.shards == 1 && optimizer.acts_on_blocks();
        const double rate =
            updates() ? job_.rates[job_.rates.size() > 1 ? cursor.step - job_.first_step : 0] : 0;
        const StepScalars step = optimizer.scalars(
            cursor.step + 1, rate, optimizer.rule().per_batch_weight ? cursor.scale : 1);

        const Index groups = all.groups_for(shape.shards);
        const Team team = all.divide(groups);
        const Range shards = split(shape.shards, groups, team.group);
        for (Index shard = shards.begin; shard < shards.end; ++shard) {
            if (shard > shards.begin) team.barrier();
            const Range next = shape.chunk_after(shard, cursor.round, shards);
            const Range own = team.share(next.size());
            const Index from = cursor.position + next.begin;
            const RowFetcher fetcher(job_.data, order, {from + own.begin, from + own.end});
            flags |= run_chunk(team, order, shape, cursor, shard, fetcher, fused ? &step : nullptr);
        }
        flags = all.barrier(flags);
        if ((flags & ~kPause) != 0) return flags;
        if (!final) {
            ++cursor.round;
            return flags;
        }
        if (!updates()) {
            optimizer.sum_with_penalties(all, job_.gradients.data(), shape.shards,
                                         step.penalty_scale);
        } else {
            if (!fused)
                flags |= optimizer.sum_and_update(all, job_.gradients.data(), shape.shards, step);
            if ((flags & kNotFinite) != 0) return flags;
            optimizer.constrain(all, step);
        }
        cursor = {.position = cursor.position + shape.rows, .step = cursor.step + 1};
        return flags;
    }

    void begin_step(const Team& all, const Selection& order, const StepShape& shape,
                    Cursor& cursor) {
        const auto rows = static_cast<double>(shape.rows);
        cursor.scale = 1 / rows;
        if (!job_.optimizer->rule().per_batch_weight) return;
        if (const auto& weights = job_.data.labels[0].weights) {
            double sum = 0;
            for (Index i = 0; i < shape.rows; ++i) {
                const Index row = order[cursor.position + i];
                T weight = 0;
                job_.network.kernels.gather({&weight, 1, 1, 0}, *weights, &row);
                sum += weight;
            }
            cursor.scale = sum != 0 ? 1 / sum : 0;
        }
        job_.optimizer->tally_penalty(all, cursor.scale * rows / static_cast<double>(job_.rows));
    }

    Flags run_chunk(const Team& team, const Selection& order, const StepShape& shape,
                    const Cursor& cursor, Index shard, const RowFetcher& fetcher,
                    const StepScalars* fused) {
        const Plan<T>& plan = job_.plan;
        const Range chunk = shape.chunk(shard, cursor.round);
        const Pass<T> pass{.kernels = job_.network.kernels,
                           .parameters = *job_.parameters,
                           .workspace = crew_.workspace(team),
                           .scratch = crew_.scratch(team),
                           .team = team,
                           .rows = chunk.size(),
                           .sparse_input = sparse_,
                           .bfloat16 = job_.bfloat16,
                           .random = job_.random,
                           .key = stream_key(job_.seed, Stream::steps, cursor.step),
                           .first_row = chunk.begin,
                           .packed = job_.packed};
        const Index* numbers = number_rows(pass, order, cursor.position + chunk.begin);
        load_inputs(pass, plan.input().value, job_.data.inputs, numbers, false);
        load_labels(pass, plan.targets, plan.weights, job_.objective.heads, job_.data, numbers);
        if (job_.augmenter != nullptr)
            job_.augmenter->apply(pass, plan, job_.objective.heads, job_.data, order);
        fetcher.fetch(0);
        plan.forward(pass);
        fetcher.fetch(1);
        Flags flags = job_.objective.apply(pass, plan, job_.data, cursor.scale);
        fetcher.fetch(2);
        plan.backward(pass, first_needed_);

        // An update has no undo, so it waits until every row's loss is known to be finite.
        flags = team.barrier(updates() ? flags : flags & ~kNotFinite);
        if (flags != 0) return flags;
        if (team.rank == team.size - 1) {
            job_.objective.add_tallies(pass, &totals_[shard * job_.objective.count()],
                                       cursor.scale * static_cast<double>(shape.rows));
        }
        fetcher.fetch(3);
        GradientSink<T> sink{*job_.optimizer,
                             job_.gradients.data() + shard * pass.parameters.size(),
                             cursor.round > 0, fused};
        for (Index index = first_needed_; index < std::ssize(plan.ops); ++index)
            plan.ops[index]->parameter_gradients(pass, sink);
        if (job_.inspect) job_.inspect(pass);
        return sink.flags;
    }

    const Job<T>& job_;
    bool sparse_;
    WorkspaceSize size_;
    double row_cycles_;
    StepShape full_;
    StepShape last_;
    Index short_position_ = 0;  // of the batch shaped `last_`
    Index first_needed_;
    Crew<T> crew_;
    std::vector<Totals> totals_;  // (shards, heads)
};

}  // namespace pympl
