// One flat buffer of tensors. Gradients and moments are buffers of the same layout.
#pragma once

#include <atomic>
#include <vector>

#include "engine/buffer.hpp"
#include "engine/specs.hpp"

namespace pympl {

// A dense layer's weights are stored with one row for each input, so that a zero input skips a
// row. Those of a layer with very few outputs would be mostly padding, and keep one row for each
// output, like every other tensor.
struct Tensor {
    Shape shape;  // as callers see it
    bool transposed = false;
    Index offset = 0;
    Index rows = 0;
    Index columns = 0;
    Index stride = 0;

    template <class T>
    [[nodiscard]] Matrix<T> in(T* buffer) const {
        return {buffer == nullptr ? nullptr : buffer + offset, rows, columns, stride};
    }
};

// Whether sums along the depth beat sums across `width`: each pays for a reduction at its end.
inline bool is_narrow(Index width, Index depth, Index narrow_limit) {
    return width <= narrow_limit && depth >= 2 * width + narrow_limit;
}

template <class T>
class Parameters {
  public:
    Parameters(const std::vector<Shape>& shapes, const std::vector<LayerSpec>& layers,
               Index narrow_limit)
        : Parameters(orient(shapes, layers, narrow_limit)) {}

    // Takes each tensor's shape and orientation, and lays them out.
    explicit Parameters(std::vector<Tensor> tensors)
        : tensors_(std::move(tensors)), pruned_(tensors_.size()) {
        for (Tensor& tensor : tensors_) {
            tensor.rows = tensor.transposed ? tensor.shape.columns : tensor.shape.rows;
            tensor.columns = tensor.transposed ? tensor.shape.rows : tensor.shape.columns;
            tensor.stride = padded_stride<T>(tensor.columns);
            tensor.offset = size_;
            size_ = checked_size(size_ + checked_size(tensor.rows, tensor.stride), 1);
        }
        values_.reserve(size_);
    }

    void check(Index index) const {
        require(index >= 0 && index < count(), "there is no such tensor");
    }

    [[nodiscard]] Index count() const { return std::ssize(tensors_); }
    [[nodiscard]] Index size() const { return size_; }
    [[nodiscard]] T* data() const { return values_.data(); }
    [[nodiscard]] const Tensor& tensor(Index index) const { return tensors_[index]; }
    [[nodiscard]] Matrix<T> operator[](Index index) const {
        return tensors_[index].in(values_.data());
    }

    // A pruned tensor's zeros stay zero.
    [[nodiscard]] bool pruned(Index index) const { return pruned_[index]; }
    void set_pruned(Index index, bool pruned) {
        check(index);
        pruned_[index] = pruned;
    }

  private:
    static std::vector<Tensor> orient(const std::vector<Shape>& shapes,
                                      const std::vector<LayerSpec>& layers, Index narrow_limit) {
        std::vector<Tensor> tensors;
        for (const Shape& shape : shapes) {
            require(shape.rows > 0 && shape.columns > 0,
                    "a tensor needs at least one row and one column");
            checked_size(shape.rows, shape.columns);
            tensors.push_back({.shape = shape});
        }
        for (const LayerSpec& layer : layers) {
            for (const Index index : layer.tensors)
                require(index >= 0 && index < std::ssize(tensors), "there is no such tensor");
            if (!layer.kind.starts_with("dense") || layer.tensors.empty()) continue;
            Tensor& weight = tensors[layer.tensors[0]];
            weight.transposed = !is_narrow(weight.shape.rows, weight.shape.columns, narrow_limit);
        }
        return tensors;
    }

    std::vector<Tensor> tensors_;
    std::vector<std::atomic<bool>> pruned_;
    Index size_ = 0;
    Buffer<T> values_;
};

}  // namespace pympl
