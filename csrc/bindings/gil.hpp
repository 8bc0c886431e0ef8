// Releasing and retaking the GIL, in a way that lets the interpreter exit while a thread works.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>
#include <utility>

namespace pympl {

// Before Python 3.14, a daemon thread that asks for the GIL during shutdown gets pthread_exit,
// whose unwinding aborts the process at the first destructor or parallel region. The thread
// sleeps here instead, as in later versions. `body` must own no Python object.
template <class Body>
auto parked_at_exit(const Body& body) {
    try {
        return body();
    } catch (const std::exception&) {
        throw;
    } catch (...) {
        while (true) std::this_thread::sleep_for(std::chrono::hours(1));
    }
}

// Holds or releases the GIL until the scope ends. Unlike pybind11's guards it looks nothing up in
// the interpreter, which may be gone.
class GilScope {
  public:
    explicit GilScope(bool held) { hold(held); }
    ~GilScope() { hold(held_before_); }
    GilScope(const GilScope&) = delete;
    GilScope& operator=(const GilScope&) = delete;

  private:
    static void hold(bool held) {
        if (held == (released_ == nullptr)) return;
        if (held) parked_at_exit([] { PyEval_RestoreThread(std::exchange(released_, nullptr)); });
        else released_ = PyEval_SaveThread();
    }

    static inline thread_local PyThreadState* released_ = nullptr;
    bool held_before_ = released_ == nullptr;
};

// Calls Python code, which may give up the GIL and ask for it again at any point.
template <class... Arguments>
pybind11::object call_python(pybind11::handle function, const Arguments&... arguments) {
    PyObject* result = parked_at_exit(
        [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); });
    if (result == nullptr) throw pybind11::error_already_set();
    return pybind11::reinterpret_steal<pybind11::object>(result);
}

}  // namespace pympl
