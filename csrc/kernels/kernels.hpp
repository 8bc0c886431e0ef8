// What each instruction set exports: one constant table of functions per dtype.
//
// Kernels allocate nothing, and any number of threads may run them on disjoint outputs. They touch
// the stated elements alone, except for the products, which say what padding they need.
#pragma once

#include "kernels/matrix.hpp"

namespace pympl {

// One thread's working memory for the products.
template <class T>
struct alignas(kLineBytes) Scratch {
    static constexpr Index kBandRows = 256;
    static constexpr Index kPanel = 648 * kLine<T>;
    static constexpr Index kResults = 4096 * kLine<T>;
    static constexpr Index kMasks = 16384;
    static constexpr Index kPairs = 16384 * kLine<T>;

    T panel[kPanel];
    T staging[kPanel];
    T results[kResults];
    std::uint64_t masks[kMasks];
    std::uint16_t twins[kBandRows];
    T pairs[kPairs];
};

// Where a product's sums start and where they go.
template <class T>
struct Sums {
    Matrix<T> start;  // absent for zeros
    Matrix<T> out;    // always has the shape; without data, blocks exist only for `finish`
    // Optional. Takes each finished block, with its place in `out`, while it is in cache.
    void (*finish)(const void* context, const Matrix<T>& block, Index row, Index column);
    const void* context;
    // Optional. Matrices shaped like `out`, and of one stride, whose blocks will be written when
    // the sums are done. They are fetched meanwhile: taking a line from another core is slow.
    T* written[3] = {};
    Index written_stride = 0;
};

// sums (m, n) = start + a (m, k) times b (k, n), each added in ascending k. The rows of `start`,
// `out` and an untransposed `b` are padded to whole vectors; padding never reaches a result.
template <class T>
struct Product {
    Matrix<T> a;
    bool a_transposed;  // stored as (k, m)
    Matrix<T> b;
    bool b_transposed;  // stored as (n, k)
    Sums<T> sums;
};

// A few outputs of a pruned layer, whose weights from one block of inputs are read side by side.
struct PrunedGroup {
    static constexpr int kHeight = 4;

    std::int32_t outputs[kHeight];
    std::int32_t first_term;
    std::int32_t end_term;
};

// Term t has kHeight weights, from t * kHeight on. Byte i of terms[t] is the input of weight i,
// counted from the start of the block, or kDepth for padding, whose weight is zero.
struct PrunedPattern {
    static constexpr Index kDepth = 160;  // the inputs in a block
    static constexpr Index kMostOutputs = 4096;

    Index inputs;
    Index outputs;
    const std::int32_t* block_starts;  // each block's first group, then the number of groups
    const PrunedGroup* groups;
    const std::uint32_t* terms;
};

enum class LossKind : std::uint8_t {
    mse,
    mae,
    huber,
    poisson,
    cross_entropy,
    binary_cross_entropy,
    perceptron,
    linear
};

template <class T>
struct LossTask {
    LossKind kind;
    Matrix<T> outputs;   // (m, n)
    Matrix<T> targets;   // (m, n)
    Matrix<T> weights;   // (m, n) or absent
    Matrix<T> gradient;  // (m, n) or absent; receives `scale` times the derivative
    Matrix<T> tallies;   // (3, m); receives each row's loss, its score, and 1 if it has weight
    T scale;
    T smoothing;
    T delta;
    T ceiling;
    const T* pos_weight;  // (n) or null
};

enum class UpdateKind : std::uint8_t { sgd, momentum, adam };

// With g = gradient_scale * gradient + l2 * w:
//   sgd       w = decay * w - rate * g
//   momentum  first = momentum * first + g;  w = decay * w - rate * first
//   adam      first and second average g and g^2;  w = decay * w - rate * first / d,
//             where d = max(root_scale * sqrt(second) + epsilon, least_divisor)
// Then w moves towards zero by shrink_rate * l1 / d, where d is 1 except under Adam.
template <class T>
struct Update {
    UpdateKind kind;
    bool nesterov;
    bool keep_zeros;
    T gradient_scale;
    T l2;
    T decay;
    T rate;
    T momentum;
    T momentum_complement;  // 1 - momentum, taken before rounding to T
    T beta2;
    T beta2_complement;
    T root_scale;
    T epsilon;
    T least_divisor;
    T shrink_rate;
    T l1;
    T group_lasso;
};

// The same block of a tensor and of its moments.
template <class T>
struct Trainable {
    Matrix<T> weights;
    Matrix<T> first;
    Matrix<T> second;
};

struct Norms {
    double absolute;  // sum of |w|
    double squared;   // sum of w^2
};

// Where a block stands in its batch, so that random bits do not depend on how it was cut.
struct RandomPlace {
    std::uint64_t key;
    Index row;
    Index column;
};

// A flattened image, channels last.
struct ImageMove {
    Index height;
    Index width;
    Index channels;
    Index down;
    Index right;
    bool flip_horizontal;
    bool flip_vertical;
};

// For each of k features, `width` sums of weight * cos(2 pi (frequency * x + phase)) over n waves.
template <class T>
struct Waves {
    Matrix<T> frequencies;  // (k, n)
    Matrix<T> phases;       // (k, n)
    Matrix<T> weights;      // (k * width, n)
    Index width;
};

template <class T>
struct Activation {
    const char* name;
    // In place. If `slopes` is there, it is set to the derivative, or with `chain` multiplied by
    // it.
    void (*apply)(const Matrix<T>& values, const Matrix<T>& slopes, bool chain, T alpha);
};

template <class T>
struct Kernels {
    using View = const Matrix<T>&;
    using Binary = void (*)(View out, View a, View b);
    // out (1, n) = the sum over rows, in ascending order, after what `out` holds if `resume`.
    using ColumnSums = void (*)(T* out, View a, View b, bool resume);

    Index lanes;
    Index narrow_limit;  // the widest result of `multiply_narrow`

    // Skips the zeros of `a` where that pays; the bits are the same either way.
    void (*multiply)(const Product<T>&, Scratch<T>&);
    // With both operands rounded to bfloat16. Null where there is no such instruction.
    void (*multiply_bfloat16)(const Product<T>&, Scratch<T>&);
    // For plain `a` and transposed `b`. Vectorised along k, so its order of addition is its own.
    void (*multiply_narrow)(const Product<T>&, Scratch<T>&);
    // sums = start + a times b.
    void (*multiply_sparse)(const SparseRows<T>& a, View b, bool b_transposed, const Sums<T>&);
    // sums = start + (the columns `inputs` of a) transposed, times b; or the transpose of that.
    void (*sparse_gradient)(const SparseRows<T>& a, Range inputs, View b, bool transposed,
                            const Sums<T>&, Scratch<T>&);

    // From inputs (m, inputs). `out` must have data, and `start` is one row or absent.
    void (*pruned_forward)(const PrunedPattern&, const T* weights, View inputs, const Sums<T>&,
                           Scratch<T>&);
    // From the signal (m, outputs) to sums (m, inputs) that have no start.
    void (*pruned_backward)(const PrunedPattern&, const T* weights, View signal, const Sums<T>&,
                            Scratch<T>&);
    // Adds to the gradient of the weights of `terms`.
    void (*pruned_gradient)(const PrunedPattern&, Range terms, View inputs, View signal,
                            T* gradient, Scratch<T>&);
    Index (*count_nonzeros)(View);

    const Activation<T>* activations;
    Index activation_count;
    // Treats `slopes` as an activation does.
    void (*dropout)(View values, View slopes, bool chain, double probability, RandomPlace);
    void (*add_noise)(View values, T deviation, RandomPlace);
    void (*move_image)(T* out, const T* image, const ImageMove&);

    // Converts the listed rows of `source`.
    void (*gather)(View out, const Source& source, const Index* rows);
    // In place, from the first column: the class that it names, or its value in every column.
    void (*one_hot)(View);
    void (*spread)(View);
    bool (*all_finite)(View);
    void (*copy)(View out, View in);
    void (*transpose)(View out, View in);
    Binary add;
    Binary subtract;
    Binary times;
    Binary divide;
    // out = out + factor * (other - out)
    void (*blend)(View out, View other, T factor);
    // out = a where `sign` is positive, and a * slopes elsewhere
    void (*leak)(View out, View a, View sign, View slopes);
    ColumnSums sum_rows;               // of a
    ColumnSums sum_products;           // of a * b
    ColumnSums sum_negative_products;  // of a * min(b, 0)

    // Rows to mean 0 and variance 1; `inverse_deviations` is (m, 1).
    void (*normalize)(View out, View inverse_deviations, View in, T epsilon);
    // In place, from the gradient by the normalised rows to that by the input.
    void (*normalize_backward)(View gradient, View normalized, View inverse_deviations);

    // From `in` (m, k) to `out` (m, k * width). The other two add to what their first argument
    // holds: the gradient by `in`, and that by the waves, summed over rows in ascending order.
    void (*periodic)(View out, View in, const Waves<T>&);
    void (*periodic_backward)(View out, View incoming, View in, const Waves<T>&);
    void (*periodic_gradients)(const Waves<T>& sums, View incoming, View in, const Waves<T>&);

    void (*loss)(const LossTask<T>&);
    void (*softmax)(View out, View in);

    // False if some new value was not finite; those elements keep their weights and moments.
    bool (*update)(const Trainable<T>&, View gradient, const Update<T>&);
    // out = out + factor * in
    void (*add_scaled)(View out, View in, T factor);
    Norms (*norms)(View);
    // Groups are the rows of the block, or else its columns.
    void (*shrink_groups)(const Trainable<T>&, bool groups_are_rows, const Update<T>&);
    void (*limit_groups)(View weights, bool groups_are_rows, T limit);

    // Runs independent multiply-adds and returns their number of floating-point operations.
    double (*exercise)(Index rounds, bool bfloat16);
};

struct InstructionSet {
    const char* name;
    Kernels<float> float32;
    Kernels<double> float64;
};

}  // namespace pympl
