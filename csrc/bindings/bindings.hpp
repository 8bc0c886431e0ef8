// What the parts of the module share.
#pragma once

#include <pybind11/stl.h>

#include <utility>
#include <variant>

#include "bindings/arrays.hpp"
#include "bindings/gil.hpp"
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

// Signals reach the main thread alone. Work on another thread is stopped through a flag, which the
// GIL guards, and which that thread's polls read while one of these exists.
class CancelScope {
  public:
    explicit CancelScope(const bool& cancelled) {
        raise_if(cancelled);
        outer_ = std::exchange(flag_, &cancelled);
    }
    CancelScope(const CancelScope&) = delete;
    CancelScope& operator=(const CancelScope&) = delete;
    ~CancelScope() { flag_ = outer_; }

    static void poll() { raise_if(flag_ != nullptr && *flag_); }

  private:
    static void raise_if(bool cancelled) {
        if (!cancelled) return;
        PyErr_SetNone(PyExc_KeyboardInterrupt);
        throw py::error_already_set();
    }

    static inline thread_local const bool* flag_ = nullptr;
    const bool* outer_ = nullptr;
};

inline Control control_of(Index threads, bool exact = false) {
    require(threads >= 0, "threads must be positive");
    return {threads, exact, [] {
                const GilScope gil(true);
                if (PyErr_CheckSignals() != 0) throw py::error_already_set();
                CancelScope::poll();
            }};
}

// Releasing the GIL costs as much as a very small job.
template <class Body>
void without_gil(double cycles, const Body& body) {
    if (cycles < 10000) return body();
    const GilScope gil(false);
    body();
}

void register_network(py::module_& module);
void register_specs(py::module_& module);
void register_learner(py::module_& module);
void register_functions(py::module_& module);

}  // namespace pympl
