// A network with its losses, update rule and random stream: the calls that Python makes.
#pragma once

#include <array>
#include <optional>

#include "engine/stepper.hpp"

namespace pympl {

struct Progress {
    Index steps = 0;
    Index epochs = 0;
    std::uint64_t seed = 0;
};

// For the input and each layer: value, gradient and dropout factors (m, width). The last is
// absent except for dropout.
template <class T>
using TraceViews = std::vector<std::array<Matrix<T>, 3>>;

template <class T>
class Learner {
  public:
    using Value = T;

    Learner(Network<T>& trained, std::vector<Head> heads, const Rule& rule,
            std::vector<TensorSettings> settings, bool bfloat16,
            std::vector<Augmentation> augmentations)
        : network(trained),
          objective(std::move(heads), network.outputs()),
          optimizer(network.kernels, network.parameters, rule,
                    freeze_constants(std::move(settings))),
          augmenter_(std::move(augmentations), network.inputs()),
          bfloat16_(bfloat16 && network.kernels.multiply_bfloat16 != nullptr) {
        require(!objective.calls_out() || !augmenter_.mixes(),
                "mixup cannot mix the targets of a custom loss");
    }

    void check(const Data& data, const std::string& label, const Control& control) const {
        const Checker<T> checker(network.kernels, control, label);
        require(std::ssize(data.labels) == objective.count(), "each loss needs its targets");
        checker.check_width(data.inputs, network.inputs());
        if (data.inputs.rows() == 0) refuse(label, "X has no rows; expected at least one");
        checker.check_finite(data.inputs);
        for (Index head = 0; head < objective.count(); ++head) {
            checker.check_labels(data.labels[head], objective.heads[head], data.inputs.rows());
        }
    }

    // One epoch for each row of `reports`.
    void train(const Data& data, const Selection& rows, Index batch_size, bool shuffle,
               std::span<const double> rates, const Matrix<double>& reports,
               const Control& control) {
        require(rows.count > 0 && batch_size > 0, "training needs at least one row in a batch");
        batch_size = std::min(batch_size, rows.count);
        require(
            rates.size() == 1 ||
                std::ssize(rates) == checked_size(reports.rows, ceil_div(rows.count, batch_size)),
            "training needs one rate, or one for each step");
        learn(data, rows.count, batch_size, rates, [&](const Job<T>& job) {
            const Buffer<Index> order(shuffle ? rows.count : 0);
            const auto run_epoch = [&](Stepper<T>& stepper, Index epoch) {
                if (shuffle)
                    shuffle_into(order.data(), rows, progress.seed, progress.epochs,
                                 [&] { stepper.poll(); });
                stepper.run_epoch(
                    shuffle ? Selection{order.data(), rows.count, rows.available} : rows, shuffle);
                stepper.write_report(reports.row(epoch), true);
                ++progress.epochs;
            };
            Stepper<T> stepper(job, control);
            for (Index epoch = 0; epoch < reports.rows; ++epoch) {
                stepper.poll();
                auto patterns = patterns_for(job);
                if (patterns.empty()) {
                    run_epoch(stepper, epoch);
                    continue;
                }
                PackedForTraining<T> copy(std::move(patterns), network.parameters, optimizer);
                Job<T> packed_job = job;
                packed_job.parameters = &copy.parameters;
                packed_job.optimizer = &copy.optimizer;
                packed_job.packed = copy.packed.data();
                Stepper<T> packed_stepper(packed_job, control);
                run_epoch(packed_stepper, epoch);
            }
        });
    }

    void step(const Data& data, double rate, double* report, bool with_penalty,
              const Control& control) {
        const Index rows = data.inputs.rows();
        learn(data, rows, rows, {&rate, 1}, [&](const Job<T>& job) {
            Stepper<T> stepper(job, control);
            stepper.run_epoch(Selection::all(rows));
            stepper.write_report(report, with_penalty);
        });
    }

    // `outputs` may be absent.
    void evaluate(const Data& data, const Selection& rows, double* report, const Matrix<T>& outputs,
                  const Control& control) {
        const Claim claim(busy_, kBusy);
        require(rows.count > 0, "evaluation needs at least one row");
        const Plan<T>& plan = network.plan;
        const auto chunks = network.cut(data.inputs, rows.count, objective.count());
        std::vector<Totals> totals(chunks.count * objective.count());
        objective.rethrow(network.run_forward(
            data.inputs, rows, chunks, false, objective.calls_out(), control,
            [&](const Pass<T>& pass, Index chunk) {
                load_labels(pass, plan.targets, plan.weights, objective.heads, data,
                            pass.workspace.row_numbers.data() + pass.own_rows().begin);
                if (outputs.data != nullptr)
                    Network<T>::copy_rows(pass, plan.output().value, outputs);
                const Flags flags = pass.team.barrier(objective.apply(pass, plan, data, 1));
                if (pass.team.rank == 0)
                    objective.add_tallies(pass, &totals[chunk * objective.count()], 1);
                return flags & kThrew;
            }));
        optimizer.clear_penalty();
        optimizer.tally_penalty({}, 1);
        objective.write_report(report, totals, rows.count, optimizer.take_penalty());
    }

    // Fills `gradient`, and `input_gradient` unless that is absent.
    void gradients(const Data& data, double* report, const Matrix<T>& input_gradient,
                   const Control& control) {
        const Claim claim(busy_, kBusy);
        const bool inputs = input_gradient.data != nullptr;
        Job<T> job = job_for(inputs ? Purpose::differentiate : Purpose::train, data);
        if (inputs) {
            job.inspect = [&](const Pass<T>& pass) {
                Network<T>::copy_rows(pass, job.plan.input().gradient, input_gradient);
            };
        }
        differentiate(job, report, control);
    }

    void trace(const Data& data, bool dropout, double* report, const TraceViews<T>& views,
               const Control& control) {
        const Claim claim(busy_, kBusy);
        Job<T> job = job_for(Purpose::trace, data);
        job.random = dropout;
        job.inspect = [&](const Pass<T>& pass) {
            for (std::size_t index = 0; index < views.size(); ++index) {
                const Op<T>& result = *job.plan.layer_results[index];
                const auto& [value, gradient, factors] = views[index];
                Network<T>::copy_rows(pass, result.value, value);
                Network<T>::copy_rows(pass, result.gradient, gradient);
                if (factors.data == nullptr) continue;
                // The same draws again, on values that nothing needs any more.
                const Range own = pass.own_rows();
                result.previous->tail[0].apply(
                    pass, pass[result.spare].slice(own),
                    factors.slice({pass.first_row + own.begin, pass.first_row + own.end}), false,
                    own.begin, 0);
            }
        };
        differentiate(job, report, control);
    }

    // Its address never changes once it exists, so that views of it stay valid.
    T* gradient() {
        result_.reserve(network.parameters.size());
        return result_.data();
    }

    Network<T>& network;
    Objective<T> objective;
    Optimizer<T> optimizer;
    Progress progress;

  private:
    static constexpr const char* kBusy =
        "this trainer is already at work, in another thread or further up this call";

    [[nodiscard]] std::vector<TensorSettings> freeze_constants(
        std::vector<TensorSettings> settings) const {
        for (const LayerSpec& layer : network.layers) {
            for (const Index tensor : layer.tensors) {
                if (layer.kind.ends_with("standardize") && tensor < std::ssize(settings))
                    settings[tensor].frozen = true;
            }
        }
        return settings;
    }

    Job<T> job_for(Purpose purpose, const Data& data) {
        auto& plan = plans_[static_cast<std::size_t>(purpose)];
        if (!plan)
            plan = Planner<T>(network.kernels, network.parameters, purpose)
                       .build(network.inputs(), network.layers);
        return {.network = network,
                .plan = *plan,
                .objective = objective,
                .parameters = &network.parameters,
                .optimizer = &optimizer,
                .gradients = gradients_,
                .data = data,
                .rows = data.inputs.rows(),
                .batch_size = data.inputs.rows(),
                .seed = progress.seed,
                .first_step = progress.steps,
                .steps = &progress.steps,
                .rates = {},
                .whole_batches = objective.calls_out(),
                .inspect = {}};
    }

    template <class Body>
    void learn(const Data& data, Index rows, Index batch_size, std::span<const double> rates,
               const Body& body) {
        const Claim claim(busy_, kBusy);
        const Claim writer(
            network.training,
            "this model is already being trained, in another thread or further up this call");
        Job<T> job = job_for(Purpose::train, data);
        job.rows = rows;
        job.batch_size = batch_size;
        job.rates = rates;
        job.augmenter = augmenter_.empty() ? nullptr : &augmenter_;
        job.random = true;
        job.bfloat16 = bfloat16_;

        body(job);
    }

    // Packing costs as much as a few steps.
    [[nodiscard]] auto patterns_for(const Job<T>& job) const ->
        typename PackedForTraining<T>::Patterns {
        if (job.rows < 16 * job.batch_size) return {};
        return PackedForTraining<T>::patterns_for(network.kernels, network.parameters, job.plan,
                                                  optimizer,
                                                  reads_sparse(job.plan, job.data.inputs));
    }

    void differentiate(const Job<T>& job, double* report, const Control& control) {
        T* result = gradient();
        Stepper<T> stepper(job, control);
        stepper.run_epoch(Selection::all(job.rows));
        stepper.write_report(report, true);
        for (Index index = 0; index < network.parameters.count(); ++index) {
            const Tensor& tensor = network.parameters.tensor(index);
            if (!optimizer.frozen(index))
                network.kernels.copy(tensor.in(result), tensor.in(gradients_.data()));
        }
    }

    Augmenter<T> augmenter_;
    bool bfloat16_;
    std::array<std::optional<Plan<T>>, 4> plans_;  // by purpose, built on first use
    Buffer<T> gradients_;                          // one for each shard
    Buffer<T> result_;
    std::atomic<bool> busy_{false};
};

}  // namespace pympl
