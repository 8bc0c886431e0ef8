// Compiled once for each instruction set, which the build names in PYMPL_TABLE and PYMPL_NAME.
#include "kernels/activations.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/gather.hpp"
#include "kernels/kernels.hpp"
#include "kernels/losses.hpp"
#include "kernels/normalize.hpp"
#include "kernels/periodic.hpp"
#include "kernels/product.hpp"
#include "kernels/pruned.hpp"
#include "kernels/random.hpp"
#include "kernels/sparse_product.hpp"
#include "kernels/updates.hpp"

namespace pympl {
namespace {

template <class T>
constexpr decltype(Kernels<T>::multiply) kMultiplyBfloat16 = nullptr;
#if defined(__AVX512BF16__)
template <>
constexpr decltype(Kernels<float>::multiply) kMultiplyBfloat16<float> = multiply_bfloat16;
#endif

template <class T>
double exercise(Index rounds, [[maybe_unused]] bool bfloat16) {
#if defined(__AVX512BF16__)
    if (bfloat16) return exercise_units<PairArithmetic, float>(rounds);
#endif
    return exercise_units<PlainArithmetic<T>, T>(rounds);
}

template <class T>
constexpr Kernels<T> kKernels{
    .lanes = kLanes<T>,
    .narrow_limit = kNarrowLimit<T>,
    .multiply = multiply<T>,
    .multiply_bfloat16 = kMultiplyBfloat16<T>,
    .multiply_narrow = multiply_narrow<T>,
    .multiply_sparse = multiply_sparse<T>,
    .sparse_gradient = sparse_gradient<T>,
    .pruned_forward = pruned_forward<T>,
    .pruned_backward = pruned_backward<T>,
    .pruned_gradient = pruned_gradient<T>,
    .count_nonzeros = count_nonzeros<T>,
    .activations = kActivations<T>,
    .activation_count = std::extent_v<decltype(kActivations<T>)>,
    .dropout = dropout<T>,
    .add_noise = add_noise<T>,
    .move_image = move_image<T>,
    .gather = gather<T>,
    .one_hot = one_hot<T>,
    .spread = spread<T>,
    .all_finite = all_finite<T>,
    .copy = copy<T>,
    .transpose = transpose<T>,
    .add = add<T>,
    .subtract = subtract<T>,
    .times = times<T>,
    .divide = divide<T>,
    .blend = blend<T>,
    .leak = leak<T>,
    .sum_rows = sum_rows<T>,
    .sum_products = sum_products<T>,
    .sum_negative_products = sum_negative_products<T>,
    .normalize = normalize<T>,
    .normalize_backward = normalize_backward<T>,
    .periodic = periodic<T>,
    .periodic_backward = periodic_backward<T>,
    .periodic_gradients = periodic_gradients<T>,
    .loss = loss<T>,
    .softmax = softmax<T>,
    .update = update<T>,
    .add_scaled = add_scaled<T>,
    .norms = norms<T>,
    .shrink_groups = shrink_groups<T>,
    .limit_groups = limit_groups<T>,
    .exercise = exercise<T>,
};

}  // namespace

extern const InstructionSet PYMPL_TABLE;
constinit const InstructionSet PYMPL_TABLE{PYMPL_NAME, kKernels<float>, kKernels<double>};

}  // namespace pympl
