// Whole training runs. The one test file that includes the engine, which is slow to compile.
#include <mutex>
#include <thread>

#include "engine/learner.hpp"
#include "support.hpp"

namespace pympl::testing {
namespace {

using T = float;

struct Scenario {
    Index inputs;
    Index batch;
    std::vector<LayerSpec> layers;
    std::vector<Shape> tensors;
    std::vector<Augmentation> augmentations;
    Rule rule{.adam = true, .momentum = 0.9};
    TensorSettings settings{.l2 = 1e-3};
    CustomLoss custom;
    Index full_batches = 1;
    bool pruned = false;
    bool csr = false;
    bool bfloat16 = false;

    Scenario(Index columns, Index batch_size) : inputs(columns), batch(batch_size) {}

    [[nodiscard]] Index width() const { return layers.empty() ? inputs : layers.back().width; }

    Scenario& dense(Index units) {
        layers.push_back({"dense", units, {tensor(units, width()), tensor(1, units)}, {}});
        return *this;
    }
    // The weights of the dense layer `layer` again, with a bias of its own.
    Scenario& tied(std::size_t layer, bool transposed) {
        const Index weights = layers[layer].tensors[0];
        const Index units = transposed ? tensors[weights].columns : tensors[weights].rows;
        layers.push_back(
            {transposed ? "dense_transposed" : "dense", units, {weights, tensor(1, units)}, {}});
        return *this;
    }
    // A layer that keeps the width, and has `vectors` tensors of that width.
    Scenario& then(const char* kind, double constant = 0, int vectors = 0) {
        layers.push_back({kind, width(), {}, {constant}});
        for (int i = 0; i < vectors; ++i) layers.back().tensors.push_back(tensor(1, width()));
        return *this;
    }
    Index tensor(Index rows, Index columns) {
        tensors.push_back({rows, columns});
        return std::ssize(tensors) - 1;
    }
};

template <class Element>
Source source_of(const std::vector<Element>& values, Index columns, Dtype dtype) {
    constexpr Index kSize = sizeof(Element);
    return {reinterpret_cast<const std::byte*>(values.data()),
            std::ssize(values) / columns,
            columns,
            columns * kSize,
            kSize,
            dtype};
}

// The full batches and a shorter one, of inputs that are mostly zero, in both forms.
struct Table {
    std::vector<T> dense;
    std::vector<T> values;
    std::vector<Index> columns;
    std::vector<Index> starts{0};
    std::vector<Index> classes;
    std::optional<Csr> csr;
    Data data;

    explicit Table(const Scenario& scenario) {
        Random random;
        for (Index i = 0; i < scenario.full_batches * scenario.batch + ceil_div(scenario.batch, 3);
             ++i) {
            for (Index j = 0; j < scenario.inputs; ++j) {
                dense.push_back(i != 1 && random.chance(0.3) ? static_cast<T>(random.uniform())
                                                             : 0);
                if (dense.back() == 0) continue;
                values.push_back(dense.back());
                columns.push_back(j);
            }
            starts.push_back(std::ssize(values));
            classes.push_back(random.below(scenario.width()));
        }
        csr.emplace(source_of(values, 1, Dtype::f32), source_of(columns, 1, Dtype::i64),
                    source_of(starts, 1, Dtype::i64), scenario.inputs);
        data.inputs = {source_of(dense, scenario.inputs, Dtype::f32),
                       scenario.csr ? &*csr : nullptr};
        data.labels.push_back({source_of(classes, 1, Dtype::i64), {}});
    }
};

struct Run {
    Table table;
    Network<T> network;
    Learner<T> learner;
    Index batch;
    Control control;

    Run(const Scenario& scenario, Index threads, const Kernels<T>& kernels = kernels_of<T>())
        : table(scenario),
          network(scenario.inputs, scenario.layers, scenario.tensors, kernels),
          learner(network, {head_of(scenario)}, scenario.rule,
                  std::vector(scenario.tensors.size(), scenario.settings), scenario.bfloat16,
                  scenario.augmentations),
          batch(scenario.batch),
          control{.threads = threads, .exact = true} {
        Random random;
        for (Index index = 0; index < network.parameters.count(); ++index) {
            const Matrix<T> tensor = network.parameters[index];
            for (Index i = 0; i < tensor.rows; ++i) {
                for (Index j = 0; j < tensor.columns; ++j)
                    tensor.row(i)[j] = scenario.pruned && random.chance(0.85)
                                           ? 0
                                           : static_cast<T>(random.uniform(-0.2, 0.2));
            }
            network.parameters.set_pruned(index, scenario.pruned);
        }
        learner.check(table.data, "", control);
    }

    static Head head_of(const Scenario& scenario) {
        Head head;
        head.kind = LossKind::cross_entropy;
        head.width = scenario.width();
        head.custom = scenario.custom;
        return head;
    }

    [[nodiscard]] Selection rows() const { return Selection::all(table.data.inputs.rows()); }

    // The report of one epoch.
    std::vector<double> train(double rate = 0.01) {
        std::vector<double> report(4);
        learner.train(table.data, rows(), batch, true, {&rate, 1}, {report.data(), 1, 4, 4},
                      control);
        return report;
    }

    [[nodiscard]] std::vector<T> predict() const {
        const Index width = network.outputs();
        std::vector<T> out(rows().count * width);
        network.predict(table.data.inputs, rows(), {out.data(), rows().count, width, width},
                        control);
        return out;
    }

    // The tensors of a buffer that is laid out as the parameters are.
    [[nodiscard]] std::vector<T> unpadded(T* buffer) const {
        std::vector<T> all;
        for (Index index = 0; index < network.parameters.count(); ++index) {
            const Matrix<T> tensor = network.parameters.tensor(index).in(buffer);
            for (Index i = 0; i < tensor.rows; ++i)
                all.insert(all.end(), tensor.row(i), tensor.row(i) + tensor.columns);
        }
        return all;
    }
    [[nodiscard]] std::vector<T> weights() const { return unpadded(network.parameters.data()); }

    std::vector<T> gradient() {
        std::vector<double> report(4);
        learner.gradients(table.data, report.data(), {}, control);
        return unpadded(learner.gradient());
    }
    std::vector<double> evaluate() {
        std::vector<double> report(4);
        learner.evaluate(table.data, rows(), report.data(), {}, control);
        return report;
    }
};

struct Outcome {
    std::vector<double> trained;
    std::vector<T> weights;
    std::vector<T> predictions;
    std::vector<double> evaluated;
    std::vector<T> gradient;

    explicit Outcome(Run& run)
        : trained(run.train()),
          weights(run.weights()),
          predictions(run.predict()),
          evaluated(run.evaluate()),
          gradient(run.gradient()) {}
};

void check_thread_counts(const Scenario& scenario) {
    for (const InstructionSet& set : available_instruction_sets()) {
        Run alone(scenario, 1, set.float32);
        const std::vector<T> initial = alone.weights();
        const Outcome expected(alone);
        CHECK_UNARY(expected.weights != initial);
        for (const Index threads : {2, 3, 16}) {
            // Many threads are slow on few cores, so one instruction set has them.
            if (threads == 16 && &set != &chosen_instruction_set()) continue;
            INFO(std::string(set.name), " on ", threads, " threads");
            Run run(scenario, threads, set.float32);
            const Outcome outcome(run);
            CHECK_UNARY(outcome.trained == expected.trained);
            CHECK_UNARY(outcome.weights == expected.weights);
            CHECK_UNARY(outcome.predictions == expected.predictions);
            CHECK_UNARY(outcome.evaluated == expected.evaluated);
            CHECK_UNARY(outcome.gradient == expected.gradient);
        }
    }
}

// How the engine cuts the full batches, as its calls to the kernels show. This keeps a scenario
// from silently missing the path that it is meant for.
struct Cuts {
    Index row_parts = 0;
    Index shards = 0;
    bool by_columns = false;
    bool in_segments = false;
    bool in_rounds = false;
    bool packed = false;
};

Cuts cuts_of(const Scenario& scenario, Index threads) {
    static std::mutex mutex;
    static Cuts cuts;
    static const Scenario* watched = nullptr;
    cuts = {};
    watched = &scenario;
    Kernels<T> spy = kernels_of<T>();
    spy.loss = [](const LossTask<T>& task) {
        kernels_of<T>().loss(task);
        const std::scoped_lock lock(mutex);
        ++cuts.row_parts;
    };
    spy.sum_rows = [](T* out, const Matrix<T>& a, const Matrix<T>& b, bool resume) {
        kernels_of<T>().sum_rows(out, a, b, resume);
        const std::scoped_lock lock(mutex);
        cuts.in_rounds |= resume;
        if (!resume && a.columns == watched->width()) ++cuts.shards;
    };
    spy.multiply = [](const Product<T>& product, Scratch<T>& scratch) {
        kernels_of<T>().multiply(product, scratch);
        const std::scoped_lock lock(mutex);
        cuts.by_columns |=
            !product.a_transposed &&
            std::ranges::count(watched->layers, product.sums.out.columns, &LayerSpec::width) == 0;
        cuts.in_segments |=
            !product.a_transposed && !product.b_transposed &&
            product.a.columns != watched->inputs &&
            std::ranges::count(watched->layers, product.a.columns, &LayerSpec::width) == 0;
    };
    spy.pruned_backward = [](const PrunedPattern& pattern, const T* weights,
                             const Matrix<T>& signal, const Sums<T>& sums, Scratch<T>& scratch) {
        kernels_of<T>().pruned_backward(pattern, weights, signal, sums, scratch);
        const std::scoped_lock lock(mutex);
        cuts.packed = true;
    };
    Run run(scenario, threads, spy);
    run.table.data.inputs.dense.rows = scenario.full_batches * scenario.batch;
    if (run.table.csr) run.table.csr->rows = run.table.data.inputs.dense.rows;
    run.train();
    return cuts;
}

Scenario by_rows() { return Scenario(13, 37).dense(24).then("relu").then("dropout", 0.3).dense(5); }
Scenario by_columns() {
    return Scenario(90, 3)
        .dense(530)
        .then("relu")
        .then("dropout", 0.3)
        .dense(70)
        .then("tanh")
        .dense(5);
}
Scenario in_shards() {
    return Scenario(30, 700).dense(59).then("elu", 1).then("dropout", 0.3).dense(3);
}
Scenario in_rounds() {
    return Scenario(3, 33000).dense(2).then("tanh").then("dropout", 0.3).dense(3);
}
Scenario one_shard_in_rounds() {
    Scenario scenario = Scenario(900, 520).dense(16).then("relu").dense(3);
    scenario.csr = true;
    return scenario;
}
Scenario in_segments() {
    return Scenario(200, 9).dense(100).then("relu").then("dropout", 0.3).dense(90);
}
Scenario packed() {
    Scenario scenario = Scenario(40, 16).dense(33).then("relu").dense(35).then("tanh").dense(3);
    scenario.pruned = true;
    scenario.full_batches = 16;
    return scenario;
}

TEST_CASE("the scenarios reach every way of cutting a step") {
    CHECK_GE(cuts_of(in_shards(), 1).shards, 8);
    CHECK_UNARY(cuts_of(in_rounds(), 1).in_rounds);
    CHECK_UNARY(cuts_of(one_shard_in_rounds(), 1).in_rounds);
    CHECK_EQ(cuts_of(one_shard_in_rounds(), 1).shards, 1);
    CHECK_UNARY(cuts_of(in_segments(), 1).in_segments);
    CHECK_UNARY(cuts_of(packed(), 1).packed);
    CHECK_EQ(cuts_of(by_rows(), 1).row_parts, 1);
    CHECK_UNARY_FALSE(cuts_of(by_columns(), 1).by_columns);
    if (openmp_version() == 0) return;
    CHECK_EQ(cuts_of(by_rows(), 3).row_parts, 3);
    CHECK_UNARY(cuts_of(by_columns(), 2).by_columns);
}

TEST_CASE("threads that share rows give the same bits") { check_thread_counts(by_rows()); }
TEST_CASE("threads that share columns give the same bits") { check_thread_counts(by_columns()); }
TEST_CASE("threads that share shards give the same bits") { check_thread_counts(in_shards()); }
TEST_CASE("steps of several rounds give the same bits") {
    check_thread_counts(in_rounds());
    check_thread_counts(one_shard_in_rounds());
}

TEST_CASE("threads that share segments give the same bits") { check_thread_counts(in_segments()); }

TEST_CASE("packed pruned weights give the same bits, and keep their zeros") {
    check_thread_counts(packed());
    Run run(packed(), 2);
    const std::vector<T> before = run.weights();
    run.train();
    CHECK_UNARY(std::ranges::equal(before, run.weights(),
                                   [](T old, T now) { return (old == 0) == (now == 0); }));
}

TEST_CASE("embeddings give the same bits") {
    Scenario scenario(7, 23);
    scenario.layers.push_back({"embedding", 5 + 2 * 3, {scenario.tensor(2 + 4, 3)}, {3, 2, 4}});
    scenario.layers.push_back(
        {"periodic",
         11 + 5 * 2,
         {scenario.tensor(5, 9), scenario.tensor(5, 9), scenario.tensor(5 * 2, 9)},
         {5, 2, 9}});
    check_thread_counts(scenario.dense(3));
}

TEST_CASE("tied weights give the same bits") {
    check_thread_counts(
        Scenario(150, 20).dense(150).then("relu").tied(0, false).then("tanh").tied(0, true));
    check_thread_counts(Scenario(40, 2000).dense(3).then("tanh").tied(0, true));
}

TEST_CASE("every kind of layer and constraint gives the same bits") {
    Scenario scenario(11, 29);
    scenario.then("standardize", 0, 2).then("scale", 0, 1).dense(40).then("prelu", 0, 1);
    scenario.then("residual_begin").then("layer_norm", 1e-5, 2).dense(40).then("mish");
    scenario.then("residual_end").dense(4).then("unstandardize", 0, 2);
    scenario.rule = {.momentum = 0.9, .nesterov = true, .weight_decay = 0.01, .clip_norm = 0.1};
    scenario.settings = {.l1 = 1e-3, .l2 = 1e-3, .group_lasso = 1e-3, .max_norm = 0.5};
    check_thread_counts(scenario);
}

TEST_CASE("augmented rows give the same bits") {
    using enum Augmentation::Kind;
    Scenario scenario = Scenario(30, 21).dense(20).then("relu").dense(3);
    scenario.augmentations = {{noise, 0.1},
                              {mixup, 0.4},
                              {shift, 2, {3, 5, 2, 0, 0, false, false}},
                              {flip, 0, {3, 5, 2, 0, 0, true, true}}};
    check_thread_counts(scenario);
}

TEST_CASE("bfloat16 gives the same bits") {
    Scenario scenario = by_columns();
    scenario.bfloat16 = true;
    check_thread_counts(scenario);
}

TEST_CASE("CSR inputs give the same bits, and the gradient of dense ones") {
    for (Scenario scenario : {by_rows(), in_shards(), by_columns(), Scenario(90, 50).dense(2)}) {
        const std::vector<T> dense = Run(scenario, 1).gradient();
        scenario.csr = true;
        check_thread_counts(scenario);
        const std::vector<T> sparse = Run(scenario, 1).gradient();
        double difference = 0;
        double size = 0;
        for (std::size_t i = 0; i < dense.size(); ++i) {
            difference = std::hypot(difference, sparse[i] - dense[i]);
            size = std::hypot(size, dense[i]);
        }
        CHECK_LE(difference, std::sqrt(scenario.batch + scenario.inputs) * kEpsilon<T> * size);
    }
}

TEST_CASE("a custom loss runs on the caller's thread, and may throw") {
    Scenario scenario = by_rows();
    bool fails = false;
    scenario.custom = [&, caller = std::this_thread::get_id()](
                          const Source& outputs, const Index* rows, const Matrix<double>& losses,
                          const Matrix<double>& derivatives) {
        CHECK_UNARY(std::this_thread::get_id() == caller);
        if (fails) throw std::range_error("from the loss");
        for (Index i = 0; i < outputs.rows; ++i) {
            *losses.row(i) = 1;
            std::fill_n(derivatives.row(i), outputs.columns, std::sin(rows[i]));
        }
    };
    check_thread_counts(scenario);

    Run run(scenario, 3);
    const std::vector<T> before = run.weights();
    fails = true;
    CHECK_THROWS_AS(run.train(), std::range_error);
    CHECK_UNARY(run.weights() == before);
    fails = false;
    run.train();
    CHECK_EQ(run.learner.progress.steps, 2);
}

TEST_CASE("divergence stops every thread and leaves finite weights") {
    for (Scenario scenario : {by_rows(), by_columns(), in_shards()}) {
        scenario.rule = {};
        Run run(scenario, 3);
        CHECK_THROWS_AS(run.train(1e30), Diverged);
        CHECK_UNARY(std::ranges::all_of(run.weights(), [](T w) { return std::isfinite(w); }));
    }
}

TEST_CASE("many threads predict with one network at once") {
    const Run run(in_shards(), 2);
    std::vector<std::vector<T>> results(4);
    std::vector<std::thread> callers;
    callers.reserve(results.size());
    for (auto& result : results) callers.emplace_back([&] { result = run.predict(); });
    for (std::thread& caller : callers) caller.join();
    for (const auto& result : results) CHECK_UNARY(result == run.predict());
}

TEST_CASE("denormals are flushed inside the engine and not after it") {
    const volatile T tiny = std::numeric_limits<T>::min();
    Run scaled(Scenario(2, 6).then("scale", 0, 1), 2);
    std::ranges::fill(scaled.table.dense, T{tiny});
    std::fill_n(scaled.network.parameters.data(), 2, T{0.5});
    CHECK_UNARY(scaled.predict() == std::vector<T>(2 * scaled.rows().count, 0));
    CHECK_GT(tiny / 2, 0);
}

}  // namespace
}  // namespace pympl::testing
