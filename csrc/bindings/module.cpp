#include "bindings/bindings.hpp"

namespace {

namespace py = pybind11;

void explain_bad_alloc(std::exception_ptr error) {
    try {
        std::rethrow_exception(std::move(error));
    } catch (const std::bad_alloc&) {
        py::set_error(PyExc_MemoryError,
                      "not enough memory for a network, a batch or a result of this size");
    }
}

// Left to itself, pickle's protocols 0 and 1 would abort the process inside pybind11.
void refuse_pickling(const py::module_& module) {
    for (const char* name :
         {"Csr", "Data", "Head", "Learner", "Network", "Rule", "TensorSettings"}) {
        const py::object type = module.attr(name);
        type.attr("__reduce__") = py::cpp_function(
            [](py::handle /*self*/) {
                throw py::type_error(
                    "cannot pickle the engine's objects; pickle the model or trainer");
            },
            py::name("__reduce__"), py::is_method(type));
    }
}

}  // namespace

PYBIND11_MODULE(_core, module) {
    pympl::chosen_instruction_set();
    pybind11::register_exception<pympl::Diverged>(module, "Diverged", PyExc_ValueError);
    py::register_local_exception_translator(explain_bad_alloc);
    pympl::register_network(module);
    pympl::register_specs(module);
    pympl::register_learner(module);
    pympl::register_functions(module);
    refuse_pickling(module);
}
