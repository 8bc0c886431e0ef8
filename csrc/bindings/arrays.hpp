// NumPy arrays as the engine's views, and back.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <optional>

#include "engine/checks.hpp"
#include "engine/parameters.hpp"

namespace pympl {

namespace py = pybind11;

// Arrays that are read through typed pointers. 0x100 is NumPy's NPY_ARRAY_ALIGNED.
inline constexpr int kPlainLayout = py::array::c_style | 0x100;
using RowNumbers = py::array_t<Index, kPlainLayout | py::array::forcecast>;

inline Dtype dtype_of(const py::array& array) {
    const py::dtype dtype = array.dtype();
    const auto size = static_cast<unsigned>(dtype.itemsize());
    const char foreign_order = std::endian::native == std::endian::little ? '>' : '<';
    if (size <= 8 && dtype.byteorder() != foreign_order) {
        const auto after = [size](Dtype smallest, int its_bytes) {
            return static_cast<Dtype>(static_cast<int>(smallest) +
                                      std::countr_zero(size / its_bytes));
        };
        if (dtype.kind() == 'f') return after(Dtype::f16, 2);
        if (dtype.kind() == 'i') return after(Dtype::i8, 1);
        if (dtype.kind() == 'u' || dtype.kind() == 'b') return after(Dtype::u8, 1);
    }
    throw py::type_error("expected an array of real numbers in native byte order, not of dtype " +
                         std::string(py::str(dtype)));
}

// A 1-D array is one row if `vector_is_row`, and otherwise one column.
inline Source source_of(const py::array& array, const std::string& name,
                        bool vector_is_row = false) {
    const auto* data = static_cast<const std::byte*>(array.data());
    const Dtype dtype = dtype_of(array);
    if (array.ndim() == 2)
        return {data, array.shape(0), array.shape(1), array.strides(0), array.strides(1), dtype};
    if (array.ndim() != 1)
        refuse(name, " has ", array.ndim(), " dimensions; expected 1 or 2",
               array.ndim() > 2 ? ". Flatten each row, as in X.reshape(len(X), -1)" : "");
    if (vector_is_row) return {data, 1, array.shape(0), 0, array.strides(0), dtype};
    return {data, array.shape(0), 1, array.strides(0), 0, dtype};
}

// Keeps the arrays of a Csr alive.
struct OwnedCsr {
    Csr matrix;
    py::tuple arrays;
};

inline Inputs inputs_of(const py::handle& X, const std::string& name) {
    if (py::isinstance<py::array>(X))
        return {source_of(py::reinterpret_borrow<py::array>(X), name, true)};
    if (!py::isinstance<OwnedCsr>(X))
        throw py::type_error(name + " must be a NumPy array or a Csr");
    return {{}, &X.cast<const OwnedCsr&>().matrix};
}

inline Selection selection_of(const std::optional<RowNumbers>& rows, Index available) {
    if (!rows) return Selection::all(available);
    require(rows->ndim() == 1, "row numbers must be 1-D");
    const Index* numbers = rows->data();
    const Index count = rows->size();
    for (Index i = 0; i < count; ++i) {
        if (numbers[i] < 0 || numbers[i] >= available)
            refuse("row ", numbers[i], " is outside the ", available, " rows of X");
    }
    return {numbers, count, available};
}

// Uninitialised. pybind11's constructors allocate twice more, which one row would notice.
template <class T>
py::array new_array(std::initializer_list<Py_intptr_t> shape) {
    const auto& numpy = py::detail::npy_api::get();
    PyObject* array = numpy.PyArray_NewFromDescr_(
        numpy.PyArray_Type_, py::dtype::of<T>().release().ptr(), static_cast<int>(shape.size()),
        shape.begin(), nullptr, nullptr, 0, nullptr);
    if (array == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::array>(array);
}

template <class T>
struct NewMatrix {
    py::array_t<T> array;
    Matrix<T> view;

    NewMatrix(Index rows, Index columns)
        : array((checked_size(rows, columns), py::array_t<T>({rows, columns}))),
          view{array.mutable_data(), rows, columns, columns} {}
};

// A tensor of some buffer, in the shape that callers know. It keeps `owner` alive.
template <class T>
py::array view_of(const Tensor& tensor, T* buffer, const py::handle& owner) {
    constexpr auto kSize = static_cast<Index>(sizeof(T));
    const Index across = tensor.stride * kSize;
    return py::array_t<T>({tensor.shape.rows, tensor.shape.columns},
                          {tensor.transposed ? kSize : across, tensor.transposed ? across : kSize},
                          tensor.in(buffer).data, owner);
}

}  // namespace pympl
