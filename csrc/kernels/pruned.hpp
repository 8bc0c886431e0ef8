// The three products of a pruned layer. The zeros are in the weights, so lanes are rows of the
// batch: a band of rows is turned to lie by unit, and each weight scales one unit's vectors.
#pragma once

#include "kernels/elementwise.hpp"
#include "kernels/product.hpp"

namespace pympl {
namespace {

constexpr int kPrunedVectors = kRegisters / 8;

// Calls body(vectors, rows) for each band of the batch.
template <class T, class Body>
PYMPL_INLINE void for_each_band(Index rows, Body body) {
    for (Index top = 0; top < rows; top += Index{kPrunedVectors} * kLanes<T>) {
        const Range band{top, least(top + Index{kPrunedVectors} * kLanes<T>, rows)};
        with_constant<kPrunedVectors>(ceil_div(band.size(), kLanes<T>),
                                      [&](auto vectors) { body(vectors, band); });
    }
}

// One row for each unit, of `Vectors` whole vectors.
template <int Vectors, class T>
PYMPL_INLINE Matrix<T> by_unit(T* memory, Index units) {
    return {memory, units, Index{Vectors} * kLanes<T>, Index{Vectors} * kLanes<T>};
}

PYMPL_INLINE Range block_inputs(const PrunedPattern& pattern, Index block) {
    return {block * PrunedPattern::kDepth,
            least((block + 1) * PrunedPattern::kDepth, pattern.inputs)};
}

// A block of the inputs, with the row of zeros that padding points to.
template <int Vectors, class T>
PYMPL_INLINE const T* turn_inputs(const Matrix<T>& inputs, Range across, Scratch<T>& scratch) {
    const Matrix<T> block = by_unit<Vectors>(scratch.panel, PrunedPattern::kDepth + 1);
    transpose(block.slice({0, across.size()}), inputs.block({0, inputs.rows}, across));
    clear(block.slice({PrunedPattern::kDepth, block.rows}));
    return block.data;
}

// The vectors of a group's outputs, in registers.
template <int Vectors, class T>
struct GroupTile {
    static constexpr int kHeight = PrunedGroup::kHeight;
    static constexpr Index kStride = Index{Vectors} * kLanes<T>;

    Vec<T> cells[kHeight][Vectors] = {};

    // Calls body(member, cell, its place in a matrix by unit) for the units that `unit_of` gives.
    template <class UnitOf, class Body>
    PYMPL_INLINE void for_each(UnitOf unit_of, Body body) {
        PYMPL_UNROLL
        for (int member = 0; member < kHeight; ++member) {
            const Index row = unit_of(member) * kStride;
            PYMPL_UNROLL
            for (int v = 0; v < Vectors; ++v) body(member, cells[member][v], row + v * kLanes<T>);
        }
    }
    template <class Body>
    PYMPL_INLINE void at_outputs(const PrunedGroup& group, Body body) {
        for_each([&](int member) PYMPL_LAMBDA { return Index{group.outputs[member]}; }, body);
    }
    template <class Body>
    PYMPL_INLINE void at_inputs(std::uint32_t term, Body body) {
        for_each([term](int member) PYMPL_LAMBDA { return Index{term >> (8U * member) & 255U}; },
                 body);
    }
    PYMPL_INLINE void load_outputs(const PrunedGroup& group, const T* outputs) {
        at_outputs(group,
                   [&](int, Vec<T>& cell, Index at) PYMPL_LAMBDA { cell = load(outputs + at); });
    }
};

// Calls body(group, its terms) for the groups of a block.
template <class Body>
PYMPL_INLINE void for_each_group(const PrunedPattern& pattern, Index block, Body body) {
    const PrunedGroup* end = pattern.groups + pattern.block_starts[block + 1];
    for (const PrunedGroup* group = pattern.groups + pattern.block_starts[block]; group < end;
         ++group) {
        body(*group, Range{group->first_term, group->end_term});
    }
}

template <class T>
void pruned_forward(const PrunedPattern& shared, const T* weights, const Matrix<T>& inputs,
                    const Sums<T>& sums, Scratch<T>& scratch) {
    const PrunedPattern pattern = shared;
    for_each_band<T>(inputs.rows, [&](auto vectors, Range band) {
        const Matrix<T> outputs = by_unit<vectors()>(scratch.pairs, pattern.outputs);
        for_each_vector(outputs, [&](Index unit, Index j, auto lanes) PYMPL_LAMBDA {
            lanes.store(outputs.row(unit) + j,
                        sums.start.data == nullptr ? Vec<T>{} : broadcast(sums.start.data + unit));
        });
        for (Index block = 0; block * PrunedPattern::kDepth < pattern.inputs; ++block) {
            const T* x =
                turn_inputs<vectors()>(inputs.slice(band), block_inputs(pattern, block), scratch);
            for_each_group(pattern, block, [&](const PrunedGroup& group, Range terms) PYMPL_LAMBDA {
                GroupTile<vectors(), T> tile;
                for (Index term = terms.begin; term < terms.end; ++term) {
                    tile.at_inputs(
                        pattern.terms[term], [&](int member, Vec<T>& sum, Index at) PYMPL_LAMBDA {
                            sum = fma(broadcast(weights + term * PrunedGroup::kHeight + member),
                                      load(x + at), sum);
                        });
                }
                tile.at_outputs(group, [&](int, Vec<T> sum, Index at) PYMPL_LAMBDA {
                    store(outputs.data + at, load(outputs.data + at) + sum);
                });
            });
        }
        transpose<T>(sums.out.slice(band), outputs.block({0, outputs.rows}, {0, band.size()}));
        finish_block(sums, sums.out.slice(band), band.begin, 0);
    });
}

template <class T>
void pruned_backward(const PrunedPattern& shared, const T* weights, const Matrix<T>& signal,
                     const Sums<T>& sums, Scratch<T>& scratch) {
    const PrunedPattern pattern = shared;
    for_each_band<T>(signal.rows, [&](auto vectors, Range band) {
        const Matrix<T> outputs = by_unit<vectors()>(scratch.pairs, pattern.outputs);
        const Matrix<T> inputs = by_unit<vectors()>(scratch.panel, PrunedPattern::kDepth + 1);
        transpose(outputs, signal.slice(band));
        for (Index block = 0; block * PrunedPattern::kDepth < pattern.inputs; ++block) {
            clear(inputs);
            for_each_group(pattern, block, [&](const PrunedGroup& group, Range terms) PYMPL_LAMBDA {
                GroupTile<vectors(), T> tile;
                tile.load_outputs(group, outputs.data);
                for (Index term = terms.begin; term < terms.end; ++term) {
                    Vec<T> factors[PrunedGroup::kHeight];
                    PYMPL_UNROLL
                    for (int member = 0; member < PrunedGroup::kHeight; ++member)
                        factors[member] = broadcast(weights + term * PrunedGroup::kHeight + member);
                    tile.at_inputs(pattern.terms[term],
                                   [&](int member, Vec<T> slope, Index at) PYMPL_LAMBDA {
                                       store(inputs.data + at,
                                             fma(factors[member], slope, load(inputs.data + at)));
                                   });
                }
            });
            const Range across = block_inputs(pattern, block);
            const Matrix<T> out = result_block(sums, band, across, scratch);
            transpose(out, inputs.block({0, across.size()}, {0, band.size()}));
            finish_block(sums, out, band.begin, across.begin);
        }
    });
}

template <class T>
void pruned_gradient(const PrunedPattern& shared, Range wanted, const Matrix<T>& inputs,
                     const Matrix<T>& signal, T* gradient, Scratch<T>& scratch) {
    constexpr int kHeight = PrunedGroup::kHeight;
    constexpr int kAtOnce = kHeight < kLanes<T> ? kHeight : kLanes<T>;
    const PrunedPattern pattern = shared;
    for_each_band<T>(inputs.rows, [&](auto vectors, Range band) {
        const Matrix<T> outputs = by_unit<vectors()>(scratch.pairs, pattern.outputs);
        transpose(outputs, signal.slice(band));
        for (Index block = 0; block * PrunedPattern::kDepth < pattern.inputs; ++block) {
            const T* x = nullptr;
            for_each_group(pattern, block, [&](const PrunedGroup& group, Range all) PYMPL_LAMBDA {
                const Range terms{most(all.begin, wanted.begin), least(all.end, wanted.end)};
                if (terms.size() <= 0) return;
                if (x == nullptr)
                    x = turn_inputs<vectors()>(inputs.slice(band), block_inputs(pattern, block),
                                               scratch);
                GroupTile<vectors(), T> tile;
                tile.load_outputs(group, outputs.data);
                for (Index term = terms.begin; term < terms.end; ++term) {
                    Vec<T> dots[kHeight] = {};
                    tile.at_inputs(pattern.terms[term],
                                   [&](int member, Vec<T> slope, Index at) PYMPL_LAMBDA {
                                       dots[member] = fma(slope, load(x + at), dots[member]);
                                   });
                    PYMPL_UNROLL
                    for (int first = 0; first < kHeight; first += kAtOnce) {
                        add_first_lanes<kAtOnce>(gradient + term * kHeight + first,
                                                 sum_each<kAtOnce>(dots + first));
                    }
                }
            });
        }
    });
}

template <class T>
Index count_nonzeros(const Matrix<T>& shared) {
    const Matrix<T> matrix = shared;
    Index count = 0;
    for_each_vector(matrix, [&](Index i, Index j, auto lanes) PYMPL_LAMBDA {
        count += __builtin_popcountll(
            lanes_with_bits<T>(to_bits(lanes.load(matrix.row(i) + j)), kMagnitude<T>));
    });
    return count;
}

}  // namespace
}  // namespace pympl
