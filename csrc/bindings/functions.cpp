#include "bindings/bindings.hpp"
#include "engine/peak.hpp"
#include "engine/randomness.hpp"

namespace pympl {
namespace {

using namespace py::literals;

template <class T, class Body>
py::object apply_to_copy(const Source& source, const Body& body) {
    const Kernels<T>& kernels = kernels_of<T>();
    const NewMatrix<T> values(source.rows, source.columns);
    for (Index row = 0; row < source.rows; ++row)
        kernels.gather(values.view.slice({row, row + 1}), source, &row);
    return body(kernels, values);
}

// Returns body(kernels, a copy of the array), in float32 for float32 and otherwise in float64.
template <class Body>
py::object on_copy(const py::array& array, const Body& body) {
    require(array.ndim() == 2, "expected a 2-D array");
    const Source source = source_of(array, "z");
    return source.dtype == Dtype::f32 ? apply_to_copy<float>(source, body)
                                      : apply_to_copy<double>(source, body);
}

py::object activate(const std::string& kind, const py::array& z, double alpha) {
    return on_copy(
        z, [&]<class T>(const Kernels<T>& kernels, const NewMatrix<T>& values) -> py::object {
            const NewMatrix<T> slopes(values.view.rows, values.view.columns);
            find_activation(kernels, kind)
                .apply(values.view, slopes.view, false, static_cast<T>(alpha));
            return py::make_tuple(values.array, slopes.array);
        });
}

py::object softmax(const py::array& z) {
    return on_copy(z, [](const auto& kernels, const auto& values) -> py::object {
        if (values.view.columns > 0) kernels.softmax(values.view, values.view);
        return values.array;
    });
}

py::object dropout(const py::array& x, double probability, std::uint64_t seed) {
    require(probability >= 0 && probability <= 1, "a dropout rate lies between 0 and 1");
    return on_copy(x, [&](const auto& kernels, const auto& values) -> py::object {
        kernels.dropout(values.view, {}, false, probability,
                        {stream_key(seed, Stream::steps, 0), 0, 0});
        return values.array;
    });
}

RowNumbers epoch_order(Index count, std::uint64_t seed, Index epoch) {
    require(count >= 0, "a count cannot be negative");
    RowNumbers order(checked_size(count, 1));
    shuffle_into(order.mutable_data(), Selection::all(count), seed, epoch, control_of(0).poll);
    return order;
}

py::list activation_names() {
    const Kernels<float>& kernels = kernels_of<float>();
    py::list names;
    for (Index i = 0; i < kernels.activation_count; ++i) names.append(kernels.activations[i].name);
    return names;
}

py::dict build_info() {
    py::list available;
    for (const InstructionSet& set : available_instruction_sets()) available.append(set.name);
    return py::dict("isa"_a = chosen_instruction_set().name, "available_isas"_a = available,
                    "openmp"_a = openmp_version(),
                    "bfloat16"_a = kernels_of<float>().multiply_bfloat16 != nullptr,
                    "compiler"_a = PYMPL_COMPILER);
}

double fma_peak(const std::string& dtype, Index threads, double seconds) {
    const bool bfloat16 = dtype == "bfloat16" && kernels_of<float>().multiply_bfloat16 != nullptr;
    require(dtype == "float32" || dtype == "float64" || dtype == "bfloat16",
            "dtype must be 'float32', 'float64' or 'bfloat16'");
    const Control control = control_of(threads > 0 ? threads : default_threads(), true);
    const GilScope gil(false);
    return measure_peak(
        dtype == "float64" ? kernels_of<double>().exercise : kernels_of<float>().exercise, bfloat16,
        seconds, control);
}

void use_core_counter(const py::function& counter) {
    // Never released: the engine's statics outlive the interpreter.
    set_core_counter([function = counter.inc_ref()] {
        const GilScope gil(true);
        return call_python(function).cast<Index>();
    });
}

}  // namespace

void register_functions(py::module_& module) {
    module.def("activation_names", &activation_names)
        .def("activate", &activate, "kind"_a, "z"_a, "alpha"_a = 0.0)
        .def("softmax", &softmax, "z"_a)
        .def("dropout", &dropout, "x"_a, "p"_a, "seed"_a)
        .def("epoch_order", &epoch_order, "n"_a, "seed"_a, "epoch"_a)
        .def("set_core_counter", &use_core_counter, "counter"_a)
        .def("default_threads", &default_threads)
        .def("build_info", &build_info)
        .def("fma_peak", &fma_peak, "dtype"_a, "threads"_a, "seconds"_a);
}

}  // namespace pympl
