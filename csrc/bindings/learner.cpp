#include "engine/learner.hpp"

#include "bindings/bindings.hpp"

namespace pympl {
namespace {

using namespace py::literals;
using Doubles = py::array_t<double, kPlainLayout>;
using AugmentationTuple = std::pair<std::string, std::vector<double>>;
using OptionalArrays = std::vector<std::optional<py::array>>;

constexpr double kLongWork = 1e9;

struct AnyLearner : EitherDtype<Learner> {
    py::object network;
    // Shared with the data that this learner has checked.
    std::shared_ptr<const char> identity = std::make_shared<const char>();
    bool exact_threads = false;
    bool cancelled = false;

    [[nodiscard]] Progress& progress() const {
        return *visit([](auto& learner) { return &learner.progress; });
    }
    [[nodiscard]] Control control(Index threads) const {
        return control_of(threads, exact_threads);
    }
};

struct CheckedData {
    Data data;
    std::vector<py::object> arrays;
    std::shared_ptr<const char> checked_by;

    [[nodiscard]] const Data& for_learner(const AnyLearner& learner) const {
        require(checked_by == learner.identity, "this data was checked by another learner");
        return data;
    }
};

Augmentation augmentation_of(const AugmentationTuple& spec) {
    using Kind = Augmentation::Kind;
    const auto& [kind, numbers] = spec;
    for (const double number : numbers)
        require(number >= 0 && number < 1e9, "an augmentation's settings lie between 0 and 1e9");
    if (numbers.size() == 1 && (kind == "noise" || kind == "mixup"))
        return {kind == "noise" ? Kind::noise : Kind::mixup, numbers[0]};
    const bool shift = kind == "shift" && numbers.size() == 4;
    require(shift || (kind == "flip" && numbers.size() == 5),
            "the engine has no such augmentation");
    const ImageMove image{static_cast<Index>(numbers[0]),
                          static_cast<Index>(numbers[1]),
                          static_cast<Index>(numbers[2]),
                          0,
                          0,
                          !shift && numbers[3] != 0,
                          !shift && numbers[4] != 0};
    return {shift ? Kind::shift : Kind::flip, shift ? numbers[3] : 0, image};
}

AnyLearner make_learner(const py::object& network, const std::vector<Head>& heads, const Rule& rule,
                        const std::vector<TensorSettings>& settings, std::uint64_t seed,
                        bool bfloat16, const std::vector<AugmentationTuple>& augmentations) {
    std::vector<Augmentation> stages(augmentations.size());
    std::ranges::transform(augmentations, stages.begin(), augmentation_of);
    AnyLearner learner = network.cast<const AnyNetwork&>().visit([&](auto& held) {
        return AnyLearner{{std::make_unique<Learner<ValueOf<decltype(held)>>>(
                              held, heads, rule, settings, bfloat16, stages)},
                          network};
    });
    learner.progress().seed = seed;
    return learner;
}

CheckedData check_data(const AnyLearner& self, const py::object& X, const OptionalArrays& targets,
                       const OptionalArrays& weights, const std::string& label, Index threads) {
    require(targets.size() == weights.size(), "each loss takes one target and one weight");
    CheckedData checked{{inputs_of(X, label + "X"), {}}, {X}, self.identity};
    const auto keep = [&](const std::optional<py::array>& array,
                          const char* name) -> std::optional<Source> {
        if (!array) return std::nullopt;
        checked.arrays.push_back(*array);
        return source_of(*array, label + name);
    };
    for (std::size_t head = 0; head < targets.size(); ++head) {
        checked.data.labels.push_back(
            {keep(targets[head], "y"), keep(weights[head], "sample_weight")});
    }
    const Inputs& inputs = checked.data.inputs;
    const Control control = self.control(threads);
    without_gil(static_cast<double>(inputs.rows()) * inputs.entries_per_row() / 4, [&] {
        self.visit([&](const auto& learner) { learner.check(checked.data, label, control); });
    });
    return checked;
}

Index report_size(const AnyLearner& self) {
    return self.visit([](const auto& learner) { return learner.objective.report_size(); });
}

void train(const AnyLearner& self, const CheckedData& checked,
           const std::optional<RowNumbers>& rows, Index batch_size, bool shuffle,
           const Doubles& rates, Doubles reports, Index threads) {
    const Data& data = checked.for_learner(self);
    require(reports.ndim() == 2 && reports.shape(1) == report_size(self),
            "reports has the wrong shape");
    const Matrix<double> out{reports.mutable_data(), reports.shape(0), reports.shape(1),
                             reports.shape(1)};
    const Selection selection = selection_of(rows, data.inputs.rows());
    const std::span<const double> all_rates(rates.data(), rates.size());
    const CancelScope scope(self.cancelled);
    without_gil(kLongWork, [&] {
        self.visit([&](auto& learner) {
            learner.train(data, selection, batch_size, shuffle, all_rates, out,
                          self.control(threads));
        });
    });
}

double step(const AnyLearner& self, const CheckedData& checked, double rate, Index threads,
            std::optional<Doubles> report) {
    const CancelScope scope(self.cancelled);
    const Data& data = checked.for_learner(self);
    require(!report || report->size() == report_size(self), "report has the wrong shape");
    std::vector<double> own(report ? 0 : report_size(self));
    double* out = report ? report->mutable_data() : own.data();
    without_gil(kLongWork, [&] {
        self.visit([&](auto& learner) {
            learner.step(data, rate, out, report.has_value(), self.control(threads));
        });
    });
    return out[0];
}

// Calls body(learner, report, matrix) without the GIL, and returns both arrays. The matrix has
// `rows` rows and a column for each input or each output, or is absent.
template <class Body>
py::tuple with_results(const AnyLearner& self, bool wanted, Index rows, bool of_inputs,
                       const Body& body) {
    return self.visit([&](auto& learner) -> py::tuple {
        using T = ValueOf<decltype(learner)>;
        Doubles report(report_size(self));
        double* numbers = report.mutable_data();
        const NewMatrix<T> out(wanted ? rows : 0,
                               of_inputs ? learner.network.inputs() : learner.network.outputs());
        without_gil(kLongWork, [&] { body(learner, numbers, wanted ? out.view : Matrix<T>{}); });
        return py::make_tuple(report, wanted ? py::object(out.array) : py::none());
    });
}

py::tuple evaluate(const AnyLearner& self, const CheckedData& checked,
                   const std::optional<RowNumbers>& rows, bool outputs, Index threads) {
    const Data& data = checked.for_learner(self);
    const Selection selection = selection_of(rows, data.inputs.rows());
    return with_results(self, outputs, selection.count, false,
                        [&](auto& learner, double* report, const auto& out) {
                            learner.evaluate(data, selection, report, out, self.control(threads));
                        });
}

py::tuple gradients(const AnyLearner& self, const CheckedData& checked, bool inputs,
                    Index threads) {
    const Data& data = checked.for_learner(self);
    return with_results(self, inputs, data.inputs.rows(), true,
                        [&](auto& learner, double* report, const auto& out) {
                            learner.gradients(data, report, out, self.control(threads));
                        });
}

py::tuple trace(const AnyLearner& self, const CheckedData& checked, bool dropout) {
    const Data& data = checked.for_learner(self);
    return self.visit([&](auto& learner) -> py::tuple {
        using T = ValueOf<decltype(learner)>;
        TraceViews<T> views;
        py::list results;
        const auto add = [&](Index width, bool drops) {
            const NewMatrix<T> value(data.inputs.rows(), width);
            const NewMatrix<T> gradient(data.inputs.rows(), width);
            const NewMatrix<T> factors(drops ? data.inputs.rows() : 0, width);
            views.push_back({value.view, gradient.view, drops ? factors.view : Matrix<T>{}});
            results.append(py::make_tuple(value.array, gradient.array,
                                          drops ? py::object(factors.array) : py::none()));
        };
        add(learner.network.inputs(), false);
        for (const LayerSpec& layer : learner.network.layers)
            add(layer.width, layer.kind == "dropout");
        Doubles report(report_size(self));
        double* numbers = report.mutable_data();
        without_gil(kLongWork,
                    [&] { learner.trace(data, dropout, numbers, views, self.control(0)); });
        return py::make_tuple(report, results);
    });
}

py::array gradient(const py::object& self, Index index) {
    return self.cast<const AnyLearner&>().visit([&](auto& learner) {
        learner.network.parameters.check(index);
        return view_of(learner.network.parameters.tensor(index), learner.gradient(), self);
    });
}

py::list moments(const py::object& self, Index index) {
    return self.cast<const AnyLearner&>().visit([&](auto& learner) {
        learner.network.parameters.check(index);
        py::list views;
        for (auto* buffer : learner.optimizer.moments()) {
            if (buffer != nullptr)
                views.append(view_of(learner.network.parameters.tensor(index), buffer, self));
        }
        return views;
    });
}

template <class Field>
void expose(py::class_<AnyLearner>& type, const char* name, Field Progress::* field) {
    type.def_property(
        name, [field](const AnyLearner& self) { return self.progress().*field; },
        [field](const AnyLearner& self, Field value) {
            if constexpr (std::is_signed_v<Field>)
                require(value >= 0 && value < Index{1} << 60, "a counter is out of range");
            self.progress().*field = value;
        });
}

}  // namespace

void register_learner(py::module_& module) {
    const py::class_<CheckedData> data(module, "Data", py::is_final());
    py::class_<AnyLearner> type(module, "Learner", py::is_final());
    type.def(py::init(&make_learner), "network"_a, "heads"_a, "rule"_a, "settings"_a, py::kw_only(),
             "seed"_a = 0, "bfloat16"_a = false, "augmentations"_a = py::tuple())
        .def_readwrite("exact_threads", &AnyLearner::exact_threads)
        .def_readwrite("cancelled", &AnyLearner::cancelled)
        .def("data", &check_data, "X"_a, "targets"_a, "weights"_a, "label"_a = "", "threads"_a = 0)
        .def("train", &train, "data"_a, "rows"_a, "batch_size"_a, "shuffle"_a, "rates"_a,
             "reports"_a.noconvert(), "threads"_a = 0)
        .def("step", &step, "data"_a, "rate"_a, "threads"_a = 0,
             "report"_a.noconvert() = py::none())
        .def("evaluate", &evaluate, "data"_a, "rows"_a = py::none(), "outputs"_a = false,
             "threads"_a = 0)
        .def("gradients", &gradients, "data"_a, "inputs"_a = false, "threads"_a = 0)
        .def("trace", &trace, "data"_a, "dropout"_a)
        .def("gradient", &gradient, "index"_a)
        .def("moments", &moments, "index"_a);
    expose(type, "steps", &Progress::steps);
    expose(type, "epochs", &Progress::epochs);
    expose(type, "seed", &Progress::seed);
}

}  // namespace pympl
