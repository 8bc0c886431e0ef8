// The ops that treat each row on its own.
#pragma once

#include "engine/op.hpp"

namespace pympl {

// The loader has filled the value; only the tail is left to do.
template <class T>
class InputOp final : public Op<T> {
  public:
    void forward(const Pass<T>& pass, Block share) const override {
        if (!this->tail.empty())
            this->apply_tail(pass, pass[this->value].slice(share.rows), share.rows.begin, 0);
    }
    void backward(const Pass<T>& /*pass*/, Block /*share*/) const override {}
};

// The identity, and both ends of a residual block: one adds a value, the other a gradient.
template <class T>
class CopyOp final : public RowOp<T> {
  public:
    const Op<T>* value_added = nullptr;
    const Op<T>* gradient_added = nullptr;

  private:
    using View = const Matrix<T>&;

    void compute(const Pass<T>& pass, Range rows, View out, View in) const override {
        if (value_added == nullptr) return pass.kernels.copy(out, in);
        pass.kernels.add(out, in, pass[value_added->value].slice(rows));
    }
    void differentiate(const Pass<T>& pass, Range rows, View out, View incoming) const override {
        if (gradient_added == nullptr) return pass.kernels.copy(out, incoming);
        pass.kernels.add(out, incoming, pass[gradient_added->gradient].slice(rows));
    }
};

template <class T>
class PreluOp final : public RowOp<T> {
    using View = const Matrix<T>&;

    void compute(const Pass<T>& pass, Range rows, View out, View in) const override {
        pass.kernels.leak(out, in, in, this->vector(pass, 0, rows));
    }
    void differentiate(const Pass<T>& pass, Range rows, View out, View incoming) const override {
        pass.kernels.leak(out, incoming, pass[this->previous->value].slice(rows),
                          this->vector(pass, 0, rows));
    }
    void parameter_gradients(const Pass<T>& pass, GradientSink<T>& sink) const override {
        vector_gradient(pass, sink, this->uses[0], pass.kernels.sum_negative_products,
                        pass[this->gradient], pass[this->previous->value]);
    }
};

template <class T>
class ScaleOp final : public RowOp<T> {
    using View = const Matrix<T>&;

    void compute(const Pass<T>& pass, Range rows, View out, View in) const override {
        pass.kernels.times(out, in, this->vector(pass, 0, rows));
    }
    void differentiate(const Pass<T>& pass, Range rows, View out, View incoming) const override {
        compute(pass, rows, out, incoming);
    }
    void parameter_gradients(const Pass<T>& pass, GradientSink<T>& sink) const override {
        vector_gradient(pass, sink, this->uses[0], pass.kernels.sum_products, pass[this->gradient],
                        pass[this->previous->value]);
    }
};

// (x - mean) / scale, or its inverse.
template <class T>
class StandardizeOp final : public RowOp<T> {
  public:
    explicit StandardizeOp(bool inverse) : inverse_(inverse) {}

  private:
    using View = const Matrix<T>&;

    void compute(const Pass<T>& pass, Range rows, View out, View in) const override {
        if (!inverse_) pass.kernels.subtract(out, in, this->vector(pass, 0, rows));
        differentiate(pass, rows, out, inverse_ ? in : out);
        if (inverse_) pass.kernels.add(out, out, this->vector(pass, 0, rows));
    }
    void differentiate(const Pass<T>& pass, Range rows, View out, View incoming) const override {
        (inverse_ ? pass.kernels.times : pass.kernels.divide)(out, incoming,
                                                              this->vector(pass, 1, rows));
    }

    bool inverse_;
};

template <class T>
class LayerNormOp final : public RowOp<T> {
  public:
    // `kept` is one column wider than the layer: the normalised row, then its inverse deviation.
    LayerNormOp(Slot kept, double epsilon) : kept_(kept), epsilon_(static_cast<T>(epsilon)) {}

  private:
    using View = const Matrix<T>&;

    [[nodiscard]] Matrix<T> normalized(const Pass<T>& pass, Range rows) const {
        return pass[kept_].block(rows, {0, kept_.width - 1});
    }
    [[nodiscard]] Matrix<T> inverse_deviations(const Pass<T>& pass, Range rows) const {
        return pass[kept_].block(rows, {kept_.width - 1, kept_.width});
    }

    void compute(const Pass<T>& pass, Range rows, View out, View in) const override {
        pass.kernels.normalize(normalized(pass, rows), inverse_deviations(pass, rows), in,
                               epsilon_);
        pass.kernels.times(out, normalized(pass, rows), this->vector(pass, 0, rows));
        pass.kernels.add(out, out, this->vector(pass, 1, rows));
    }
    void differentiate(const Pass<T>& pass, Range rows, View out, View incoming) const override {
        pass.kernels.times(out, incoming, this->vector(pass, 0, rows));
        pass.kernels.normalize_backward(out, normalized(pass, rows),
                                        inverse_deviations(pass, rows));
    }
    void parameter_gradients(const Pass<T>& pass, GradientSink<T>& sink) const override {
        const Matrix<T> incoming = pass[this->gradient];
        vector_gradient(pass, sink, this->uses[0], pass.kernels.sum_products, incoming,
                        normalized(pass, {0, pass.rows}));
        vector_gradient(pass, sink, this->uses[1], pass.kernels.sum_rows, incoming, incoming);
    }

    Slot kept_;
    T epsilon_;
};

}  // namespace pympl
