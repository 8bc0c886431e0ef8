#include "bindings/bindings.hpp"

PYBIND11_MODULE(_core, module) {
    pympl::chosen_instruction_set();
    pybind11::register_exception<pympl::Diverged>(module, "Diverged", PyExc_ValueError);
    pympl::register_network(module);
    pympl::register_specs(module);
    pympl::register_learner(module);
    pympl::register_functions(module);
}
