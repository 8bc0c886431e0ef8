#include <map>

#include "bindings/bindings.hpp"

namespace pympl {
namespace {

using namespace py::literals;

// `function` is kept alive by the Learner that holds the head, and released under the GIL there.
CustomLoss custom_loss(const py::object& function) {
    return [function](const Source& outputs, const Index* rows, const Matrix<double>& losses,
                      const Matrix<double>& derivatives) {
        using Doubles = py::array_t<double, kPlainLayout | py::array::forcecast>;
        const GilScope gil(true);
        // NumPy gives up the GIL while it copies or converts; see `parked_at_exit`.
        py::array z(outputs.dtype == Dtype::f32 ? py::dtype::of<float>() : py::dtype::of<double>(),
                    std::vector{outputs.rows, outputs.columns});
        RowNumbers numbers(outputs.rows);
        std::copy_n(rows, outputs.rows, numbers.mutable_data());
        for (Index i = 0; i < outputs.rows; ++i) {
            std::memcpy(z.mutable_data(i), outputs.data + i * outputs.row_bytes,
                        outputs.columns * outputs.column_bytes);
        }
        const py::tuple answer = call_python(function, z, numbers);
        require(answer.size() == 2,
                "a loss function returns the loss of each row and its derivative");
        const auto doubles = [](const py::object& part) {
            return parked_at_exit([&] { return Doubles(part); });
        };
        const Doubles loss = doubles(answer[0]);
        const Doubles derivative = doubles(answer[1]);
        require(
            loss.size() == outputs.rows && derivative.size() == outputs.rows * outputs.columns,
            "a loss function returns one loss for each row, and one derivative for each output");
        for (Index i = 0; i < outputs.rows; ++i) {
            *losses.row(i) = loss.data()[i];
            std::copy_n(derivative.data() + i * outputs.columns, outputs.columns,
                        derivatives.row(i));
        }
    };
}

Head make_head(const std::string& loss, Index width, std::string name, double weight,
               double smoothing, double delta, double ceiling, std::vector<double> pos_weight,
               const py::object& function) {
    static const std::map<std::string, LossKind> kinds{
        {"mse", LossKind::mse},
        {"mae", LossKind::mae},
        {"huber", LossKind::huber},
        {"poisson", LossKind::poisson},
        {"cross_entropy", LossKind::cross_entropy},
        {"binary_cross_entropy", LossKind::binary_cross_entropy},
        {"perceptron", LossKind::perceptron},
        {"linear", LossKind::linear},
        {"custom", LossKind::linear},
    };
    if (!kinds.contains(loss)) refuse("the engine has no loss called '", loss, "'");
    require((loss == "custom") != function.is_none(),
            "a custom loss, and no other, takes a function");
    return {kinds.at(loss),
            width,
            std::move(name),
            weight,
            smoothing,
            delta,
            ceiling,
            std::move(pos_weight),
            function.is_none() ? CustomLoss{} : custom_loss(function)};
}

Rule make_rule(const std::string& kind, double momentum, bool nesterov, double beta2,
               double epsilon, double weight_decay, double clip_norm, bool rate_in_velocity,
               bool raw_epsilon, bool per_batch_weight) {
    require(kind == "sgd" || kind == "adam", "a rule is 'sgd' or 'adam'");
    return {kind == "adam", momentum,  nesterov,         beta2,       epsilon,
            weight_decay,   clip_norm, rate_in_velocity, raw_epsilon, per_batch_weight};
}

}  // namespace

void register_specs(py::module_& module) {
    const Head head;
    py::class_<Head>(module, "Head", py::is_final())
        .def(py::init(&make_head), "loss"_a, "width"_a, py::kw_only(), "name"_a = head.name,
             "weight"_a = head.weight, "smoothing"_a = head.smoothing, "delta"_a = head.delta,
             "ceiling"_a = head.ceiling, "pos_weight"_a = head.pos_weight,
             "function"_a = py::none());

    const Rule rule;
    py::class_<Rule>(module, "Rule", py::is_final())
        .def(py::init(&make_rule), "kind"_a = "sgd", py::kw_only(), "momentum"_a = rule.momentum,
             "nesterov"_a = false, "beta2"_a = rule.beta2, "epsilon"_a = rule.epsilon,
             "weight_decay"_a = 0.0, "clip_norm"_a = 0.0, "rate_in_velocity"_a = false,
             "raw_epsilon"_a = false, "per_batch_weight"_a = false);

    py::class_<TensorSettings>(module, "TensorSettings", py::is_final())
        .def(py::init<bool, double, double, double, double, double, double>(), py::kw_only(),
             "frozen"_a = false, "l1"_a = 0.0, "l2"_a = 0.0, "group_lasso"_a = 0.0,
             "max_norm"_a = 0.0, "rate_scale"_a = 1.0, "decay_scale"_a = 1.0);
}

}  // namespace pympl
