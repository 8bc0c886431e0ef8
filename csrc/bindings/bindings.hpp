// What the parts of the module share.
#pragma once

#include <pybind11/stl.h>

#include <variant>

#include "bindings/arrays.hpp"
#include "engine/network.hpp"

namespace pympl {

// One Python class for both dtypes.
template <template <class> class Kind>
struct EitherDtype {
    std::variant<std::unique_ptr<Kind<float>>, std::unique_ptr<Kind<double>>> held;

    template <class Body>
    auto visit(const Body& body) const {
        return std::visit([&](const auto& pointer) { return body(*pointer); }, held);
    }
};

template <class Held>
using ValueOf = typename std::remove_cvref_t<Held>::Value;

using AnyNetwork = EitherDtype<Network>;

inline Control control_of(Index threads, bool exact = false) {
    require(threads >= 0, "threads must be positive");
    return {threads, exact, [] {
                const py::gil_scoped_acquire gil;
                if (PyErr_CheckSignals() != 0) throw py::error_already_set();
            }};
}

// Releasing the GIL costs as much as a very small job.
template <class Body>
void without_gil(double cycles, const Body& body) {
    if (cycles < 10000) return body();
    const py::gil_scoped_release released;
    body();
}

void register_network(py::module_& module);
void register_specs(py::module_& module);
void register_learner(py::module_& module);
void register_functions(py::module_& module);

}  // namespace pympl
