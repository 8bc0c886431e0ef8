// The ops that turn single columns into learned vectors, and pass the other columns on.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/op.hpp"

namespace pympl {

// A constant of a layer that counts something.
inline Index count_of(double constant) {
    require(constant >= 1 && constant <= std::numeric_limits<std::int32_t>::max() &&
                constant == std::floor(constant),
            "an embedding's sizes are whole numbers between 1 and 2147483647");
    return static_cast<Index>(constant);
}

template <class T>
Matrix<T> columns_of(const Matrix<T>& matrix, Range across) {
    return matrix.block({0, matrix.rows}, across);
}

// Some rows of a tensor's gradient, ready to be added to.
template <class T>
Matrix<T> open_sums(const Pass<T>& pass, const GradientSink<T>& sink, const Use& use, Range rows) {
    const Matrix<T> sums = pass.parameters.tensor(use.tensor).in(sink.buffer).slice(rows);
    if (!sink.resumes(use)) std::fill_n(sums.data, sums.rows * sums.stride, T{0});
    return sums;
}

// Gives its input, then `width` learned sums of cosines for each of the first `features` columns.
template <class T>
class PeriodicOp final : public RowOp<T> {
  public:
    // The constants are the numbers of features, of values for each, and of waves for each.
    PeriodicOp(const LayerSpec& layer, Index inputs)
        : inputs_(inputs),
          features_(count_of(layer.constant(0))),
          width_(count_of(layer.constant(1))),
          count_(count_of(layer.constant(2))) {
        require(features_ <= inputs && layer.width == inputs + features_ * width_,
                "a periodic embedding's width does not fit its input");
        this->multiply_adds = 40.0 * static_cast<double>(features_ * count_);
    }

    [[nodiscard]] std::vector<Shape> shapes() const {
        return {{features_, count_}, {features_, count_}, {features_ * width_, count_}};
    }

  private:
    using View = const Matrix<T>&;

    [[nodiscard]] Range values_of(Range features) const {
        return {features.begin * width_, features.end * width_};
    }
    [[nodiscard]] Matrix<T> embedded(View result) const {
        return columns_of(result, {inputs_, result.columns});
    }
    [[nodiscard]] Waves<T> waves(const Pass<T>& pass, Range features) const {
        const auto tensor = [&](int use) { return pass.parameters[this->uses[use].tensor]; };
        return {tensor(0).slice(features), tensor(1).slice(features),
                tensor(2).slice(values_of(features)), width_};
    }

    void compute(const Pass<T>& pass, Range /*rows*/, View out, View in) const override {
        const Range all{0, features_};
        pass.kernels.copy(columns_of(out, {0, inputs_}), in);
        pass.kernels.periodic(embedded(out), columns_of(in, all), waves(pass, all));
    }

    void differentiate(const Pass<T>& pass, Range rows, View out, View incoming) const override {
        const Range all{0, features_};
        pass.kernels.copy(out, columns_of(incoming, {0, inputs_}));
        pass.kernels.periodic_backward(out, embedded(incoming),
                                       pass[this->previous->value].block(rows, all),
                                       waves(pass, all));
    }

    // A feature's gradients read its three tensors, so one thread finds and then applies them all.
    void parameter_gradients(const Pass<T>& pass, GradientSink<T>& sink) const override {
        const auto frozen = [&](const Use& use) { return sink.optimizer.frozen(use.tensor); };
        const Range own = pass.team.share(features_);
        if (own.size() == 0 || std::ranges::all_of(this->uses, frozen)) return;
        const Range rows[] = {own, own, values_of(own)};
        Matrix<T> sums[3];
        for (int i = 0; i < 3; ++i) sums[i] = open_sums(pass, sink, this->uses[i], rows[i]);
        pass.kernels.periodic_gradients({sums[0], sums[1], sums[2], width_},
                                        columns_of(embedded(pass[this->gradient]), rows[2]),
                                        columns_of(pass[this->previous->value], own),
                                        waves(pass, own));
        for (int i = 0; i < 3; ++i) {
            if (!frozen(this->uses[i])) sink.finish(this->uses[i], sums[i], rows[i].begin, 0);
        }
    }

    Index inputs_;
    Index features_;
    Index width_;
    Index count_;
};

// Replaces each of the last columns, which hold codes, by a row of one table.
template <class T>
class EmbeddingOp final : public RowOp<T> {
  public:
    // The constants are the width of the table, then the number of levels of each column.
    EmbeddingOp(const LayerSpec& layer, Index inputs) : width_(count_of(layer.constant(0))) {
        for (std::size_t i = 1; i < layer.constants.size(); ++i)
            starts_.push_back(starts_.back() + count_of(layer.constants[i]));
        kept_ = inputs - codes();
        require(kept_ >= 0 && layer.width == kept_ + codes() * width_,
                "an embedding's width does not fit its input");
    }

    [[nodiscard]] std::vector<Shape> shapes() const { return {{starts_.back(), width_}}; }

  private:
    using View = const Matrix<T>&;

    [[nodiscard]] Index codes() const { return std::ssize(starts_) - 1; }

    // The table's row for a code of an input row, or -1 if the value names no level.
    [[nodiscard]] Index table_row(const T* input, Index code) const {
        const double value = input[kept_ + code];
        if (!(value >= 0 && value < static_cast<double>(starts_[code + 1] - starts_[code])))
            return -1;
        const auto level = static_cast<Index>(value);
        return static_cast<double>(level) == value ? starts_[code] + level : -1;
    }

    void compute(const Pass<T>& pass, Range /*rows*/, View out, View in) const override {
        const Matrix<T> table = pass.parameters[this->uses[0].tensor];
        pass.kernels.copy(columns_of(out, {0, kept_}), columns_of(in, {0, kept_}));
        for (Index i = 0; i < in.rows; ++i) {
            for (Index code = 0; code < codes(); ++code) {
                T* vector = out.row(i) + kept_ + code * width_;
                const Index row = table_row(in.row(i), code);
                if (row < 0) std::fill_n(vector, width_, T{0});
                else std::copy_n(table.row(row), width_, vector);
            }
        }
    }

    void differentiate(const Pass<T>& pass, Range /*rows*/, View out,
                       View incoming) const override {
        pass.kernels.copy(columns_of(out, {0, kept_}), columns_of(incoming, {0, kept_}));
        for (Index i = 0; i < out.rows; ++i) std::fill_n(out.row(i) + kept_, codes(), T{0});
    }

    void parameter_gradients(const Pass<T>& pass, GradientSink<T>& sink) const override {
        const Use& use = this->uses[0];
        const Range own = pass.team.share(starts_.back());
        if (own.size() == 0 || sink.optimizer.frozen(use.tensor)) return;
        const Matrix<T> sums = open_sums(pass, sink, use, own);
        const Matrix<T> in = pass[this->previous->value];
        const Matrix<T> incoming = pass[this->gradient];
        for (Index i = 0; i < in.rows; ++i) {
            for (Index code = 0; code < codes(); ++code) {
                const Index row = table_row(in.row(i), code);
                if (row < own.begin || row >= own.end) continue;
                const T* slopes = incoming.row(i) + kept_ + code * width_;
                for (Index j = 0; j < width_; ++j) sums.row(row - own.begin)[j] += slopes[j];
            }
        }
        sink.finish(use, sums, own.begin, 0);
    }

    Index width_;
    Index kept_ = 0;
    std::vector<Index> starts_{0};  // each code's first row of the table, then the table's length
};

}  // namespace pympl
