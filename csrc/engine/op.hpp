// One stage of a network, and what it works with.
#pragma once

#include <vector>

#include "engine/optimizer.hpp"
#include "engine/pattern.hpp"
#include "engine/workspace.hpp"

namespace pympl {

// A matrix of the workspace, with one row for each row of a chunk.
struct Slot {
    Index offset = -1;  // in elements for each row; negative if the slot does not exist
    Index width = 0;
    Index stride = 0;

    [[nodiscard]] bool exists() const { return offset >= 0; }
};

// One thread's view of one chunk on its way through the network.
template <class T>
struct Pass {
    const Kernels<T>& kernels;
    const Parameters<T>& parameters;
    const Workspace<T>& workspace;
    Scratch<T>& scratch;
    Team team;
    Index rows = 0;
    bool sparse_input = false;  // the input is in the workspace's sparse rows
    bool bfloat16 = false;
    bool random = false;  // dropout and augmentation are on
    std::uint64_t key = 0;
    Index first_row = 0;                // the chunk's place in its batch
    const Packed<T>* packed = nullptr;  // for each tensor, or null if none is packed

    [[nodiscard]] Range own_rows() const { return team.share(rows); }

    [[nodiscard]] Matrix<T> operator[](const Slot& slot) const {
        T* data =
            slot.exists() ? workspace.matrices.data() + slot.offset * workspace.size.rows : nullptr;
        return {data, rows, slot.width, slot.stride};
    }
};

// A tensor as one op uses it. Tied tensors have several uses, whose gradients add up.
struct Use {
    Index tensor = 0;
    bool first = true;
    bool last = true;
};

// Where the gradients of the parameters go: into a buffer, or straight into the update.
template <class T>
struct GradientSink {
    const Optimizer<T>& optimizer;
    T* buffer = nullptr;
    bool resume = false;                // the buffer holds the sums of earlier chunks
    const StepScalars* step = nullptr;  // if set, finished blocks are updated at once
    Flags flags = 0;

    [[nodiscard]] bool resumes(const Use& use) const { return resume || !use.first; }
    [[nodiscard]] bool updates(const Use& use) const { return step != nullptr && use.last; }

    // Takes the finished gradient of the block whose corner is at (row, column).
    void finish(const Use& use, const Matrix<T>& gradient, Index row, Index column) {
        if (!updates(use)) return;
        flags |= optimizer.update(use.tensor, gradient, row, column,
                                  optimizer.update_for(use.tensor, *step));
    }
};

// An activation, or dropout if there is none.
template <class T>
struct Pointwise {
    const Activation<T>* activation = nullptr;
    double constant = 0;
    Index layer = 0;

    void apply(const Pass<T>& pass, const Matrix<T>& values, const Matrix<T>& slopes, bool chain,
               Index row, Index column) const {
        if (activation != nullptr) {
            activation->apply(values, slopes, chain, static_cast<T>(constant));
        } else {
            pass.kernels.dropout(values, slopes, chain, pass.random ? constant : 0,
                                 {derive_key(pass.key, layer), pass.first_row + row, column});
        }
    }
};

struct Block {
    Range rows;
    Range columns;
};

// Activations and dropout are not ops but an op's tail, applied to each block of its result while
// that is in cache. The tail leaves its slopes in `gradient`, and the next op's backward pass
// multiplies them in, so `gradient` ends as the derivative by the result before the tail.
template <class T>
class Op {
  public:
    Op() = default;
    virtual ~Op() = default;
    Op(const Op&) = delete;
    Op& operator=(const Op&) = delete;

    // Into how many ranges of columns the team cuts the result. With one, each thread keeps to its
    // own rows and need not wait for the others.
    [[nodiscard]] virtual Index column_parts(const Pass<T>& /*pass*/, bool /*backward*/) const {
        return 1;
    }
    // The whole team calls it, even those whose share is empty.
    virtual void forward(const Pass<T>& pass, Block share) const = 0;
    // Fills a block of the previous op's `gradient`.
    virtual void backward(const Pass<T>& pass, Block share) const = 0;
    // Each thread sums its share of the parameters over all rows, so no sum is split by thread.
    virtual void parameter_gradients(const Pass<T>& /*pass*/, GradientSink<T>& /*sink*/) const {}

    void apply_tail(const Pass<T>& pass, const Matrix<T>& block, Index row, Index column) const {
        const Matrix<T> slopes =
            pass[gradient].block({row, row + block.rows}, {column, column + block.columns});
        for (const Pointwise<T>& stage : tail)
            stage.apply(pass, block, slopes, &stage != tail.data(), row, column);
    }

    // Calls fill(out) for the derivative by some rows of the result after the tail.
    template <class Fill>
    void receive_gradient(const Pass<T>& pass, Range rows, const Fill& fill) const {
        const Matrix<T> own = pass[gradient].slice(rows);
        if (tail.empty()) return fill(own);
        const Matrix<T> incoming = pass[spare].slice(rows);
        fill(incoming);
        pass.kernels.times(own, own, incoming);
    }

    const Op* previous = nullptr;
    Slot value;
    Slot gradient;
    Slot spare;  // shared by all ops
    std::vector<Use> uses;
    std::vector<Pointwise<T>> tail;
    double multiply_adds = 0;  // for each row, to size the work
};

// An op whose rows are independent and never cut. It states its arithmetic and nothing else.
template <class T>
class RowOp : public Op<T> {
  public:
    using View = const Matrix<T>&;

    void forward(const Pass<T>& pass, Block share) const final {
        const Matrix<T> out = pass[this->value].slice(share.rows);
        compute(pass, share.rows, out, pass[this->previous->value].slice(share.rows));
        this->apply_tail(pass, out, share.rows.begin, 0);
    }

    void backward(const Pass<T>& pass, Block share) const final {
        this->previous->receive_gradient(pass, share.rows, [&](View out) {
            differentiate(pass, share.rows, out, pass[this->gradient].slice(share.rows));
        });
    }

  protected:
    virtual void compute(const Pass<T>& pass, Range rows, View out, View in) const = 0;
    // From the derivative by the result to that by the input.
    virtual void differentiate(const Pass<T>& pass, Range rows, View out, View incoming) const = 0;

    // A (1, n) tensor, once for each of `rows`.
    [[nodiscard]] Matrix<T> vector(const Pass<T>& pass, std::size_t use, Range rows) const {
        return pass.parameters[this->uses[use].tensor].repeated(rows.size());
    }
};

// The gradient of a (1, n) tensor that is a sum down the columns of a and b.
template <class T>
void vector_gradient(const Pass<T>& pass, GradientSink<T>& sink, const Use& use,
                     typename Kernels<T>::ColumnSums sum, const Matrix<T>& a, const Matrix<T>& b) {
    if (sink.optimizer.frozen(use.tensor)) return;
    const Team& team = pass.team;
    const Range own = split(a.columns, team.size, (team.rank + use.tensor) % team.size, kLine<T>);
    if (own.size() == 0) return;
    const Matrix<T> out = pass.parameters.tensor(use.tensor).in(sink.buffer).block({0, 1}, own);
    sum(out.data, a.block({0, a.rows}, own), b.block({0, a.rows}, own), sink.resumes(use));
    sink.finish(use, out, 0, own.begin);
}

}  // namespace pympl
