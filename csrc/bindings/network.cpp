#include "bindings/bindings.hpp"

namespace pympl {
namespace {

using namespace py::literals;
using LayerTuple = std::tuple<std::string, Index, std::vector<Index>, std::vector<double>>;

AnyNetwork make_network(Index inputs, const std::vector<LayerTuple>& layers,
                        const std::vector<std::pair<Index, Index>>& tensors,
                        const std::string& dtype) {
    std::vector<LayerSpec> specs;
    specs.reserve(layers.size());
    for (const auto& [kind, width, numbers, constants] : layers)
        specs.push_back({kind, width, numbers, constants});
    std::vector<Shape> shapes;
    shapes.reserve(tensors.size());
    for (const auto& [rows, columns] : tensors) shapes.push_back({rows, columns});
    if (dtype == "float32") return {std::make_unique<Network<float>>(inputs, specs, shapes)};
    require(dtype == "float64", "dtype must be 'float32' or 'float64'");
    return {std::make_unique<Network<double>>(inputs, specs, shapes)};
}

template <class T>
py::array predict(const Network<T>& network, const py::handle& X,
                  const std::optional<RowNumbers>& rows, Index threads) {
    const Control control = control_of(threads);
    const Inputs inputs = inputs_of(X, "X");
    if (inputs.columns() != network.inputs())
        Checker<T>(network.kernels, control, "").check_width(inputs, network.inputs());
    const Selection selection = selection_of(rows, inputs.rows());
    const Index width = network.outputs();
    checked_size(selection.count, width);
    const bool vector =
        inputs.sparse == nullptr && !rows && py::reinterpret_borrow<py::array>(X).ndim() == 1;
    py::array out = vector ? new_array<T>({width}) : new_array<T>({selection.count, width});
    const Matrix<T> view{static_cast<T*>(out.mutable_data()), selection.count, width, width};
    without_gil(network.row_cycles(inputs) * static_cast<double>(selection.count),
                [&] { network.predict(inputs, selection, view, control); });
    return out;
}

// pybind11's dispatch takes longer than a small network's row, so this one is a bare C function.
// Its `self` is a capsule that points to the network and owns the network's Python object.
PyObject* predict_directly(PyObject* capsule, PyObject* X) {
    try {
        const auto& network =
            *static_cast<const AnyNetwork*>(PyCapsule_GetPointer(capsule, nullptr));
        return network.visit([&](const auto& held) { return predict(held, X, {}, 0); })
            .release()
            .ptr();
    } catch (const std::exception&) {
        py::detail::try_translate_exceptions();
        return nullptr;
    }
}

py::object predictor(const py::object& self) {
    static PyMethodDef method{"predict", predict_directly, METH_O, nullptr};
    const py::capsule capsule(&self.cast<const AnyNetwork&>(), nullptr,
                              [](PyObject* dying) { Py_XDECREF(PyCapsule_GetContext(dying)); });
    PyCapsule_SetContext(capsule.ptr(), self.inc_ref().ptr());
    return py::reinterpret_steal<py::object>(PyCFunction_New(&method, capsule.ptr()));
}

}  // namespace

void register_network(py::module_& module) {
    py::class_<OwnedCsr>(module, "Csr", py::is_final())
        .def(py::init([](const py::array& data, const py::array& indices, const py::array& indptr,
                         Index columns) {
                 require(data.ndim() == 1 && indices.ndim() == 1 && indptr.ndim() == 1,
                         "CSR data, indices and indptr must be 1-D");
                 return OwnedCsr{{source_of(data, "data"), source_of(indices, "indices"),
                                  source_of(indptr, "indptr"), columns},
                                 py::make_tuple(data, indices, indptr)};
             }),
             "data"_a, "indices"_a, "indptr"_a, "n_columns"_a);

    py::class_<AnyNetwork>(module, "Network", py::is_final())
        .def(py::init(&make_network), "n_inputs"_a, "layers"_a, "tensors"_a, "dtype"_a)
        .def(
            "tensor",
            [](const py::object& self, Index index) {
                return self.cast<const AnyNetwork&>().visit([&](const auto& network) {
                    network.parameters.check(index);
                    return view_of(network.parameters.tensor(index), network.parameters.data(),
                                   self);
                });
            },
            "index"_a)
        .def(
            "set_pruned",
            [](const AnyNetwork& self, Index index, bool pruned) {
                self.visit([&](auto& network) {
                    const Claim claim(network.training,
                                      "a model cannot be pruned in the middle of a step");
                    network.parameters.set_pruned(index, pruned);
                });
            },
            "index"_a, "pruned"_a)
        .def("predictor", &predictor)
        .def(
            "predict",
            [](const AnyNetwork& self, const py::handle& X, const std::optional<RowNumbers>& rows,
               Index threads) {
                return self.visit(
                    [&](const auto& network) { return predict(network, X, rows, threads); });
            },
            "X"_a, "rows"_a = py::none(), "threads"_a = 0);
}

}  // namespace pympl
