// Where a pruned tensor's weights are, in the order that the pruned kernels read them.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/kernels.hpp"

namespace pympl {

class Pattern {
  public:
    // Packed values are a tensor of this many columns, which has no padding in either dtype.
    static constexpr Index kColumns = 32;

    // Past a quarter of the weights, the ordinary products are as fast.
    static bool pays(Index inputs, Index outputs, Index nonzeros) {
        return std::min(inputs, outputs) >= 32 && outputs <= PrunedPattern::kMostOutputs &&
               nonzeros > 0 && nonzeros <= std::min(inputs * outputs / 4, Index{1} << 28);
    }

    // `weights` has a row for each input.
    template <class T>
    explicit Pattern(const Matrix<T>& weights) : inputs_(weights.rows), outputs_(weights.columns) {
        constexpr Index kDepth = PrunedPattern::kDepth;
        std::vector<std::uint8_t> lists(outputs_ * kDepth);  // each output's inputs in the block
        std::vector<std::int32_t> lengths(outputs_);
        for (Index top = 0; top < inputs_; top += kDepth) {
            std::ranges::fill(lengths, 0);
            for (Index i = 0; i < std::min(kDepth, inputs_ - top); ++i) {
                for (Index j = 0; j < outputs_; ++j) {
                    lists[j * kDepth + lengths[j]] = static_cast<std::uint8_t>(i);
                    lengths[j] += weights.row(top + i)[j] != 0 ? 1 : 0;
                }
            }
            add_block(lists, lengths, top * weights.stride, weights.stride);
        }
    }

    [[nodiscard]] PrunedPattern view() const {
        return {inputs_, outputs_, block_starts_.data(), groups_.data(), terms_.data()};
    }
    [[nodiscard]] Index packed_rows() const { return ceil_div(std::ssize(places_), kColumns); }

    // Both leave the padding alone, which must be zero.
    template <class T>
    void pack(T* packed, const T* weights) const {
        for (std::size_t at = 0; at < places_.size(); ++at) {
            if (places_[at] >= 0) packed[at] = weights[places_[at]];
        }
    }
    template <class T>
    void unpack(T* weights, const T* packed) const {
        for (std::size_t at = 0; at < places_.size(); ++at) {
            if (places_[at] >= 0) weights[places_[at]] = packed[at];
        }
    }

  private:
    // Outputs with equally many weights go together, so that little is padding.
    void add_block(const std::vector<std::uint8_t>& lists, const std::vector<std::int32_t>& lengths,
                   Index offset, Index stride) {
        std::vector<std::int32_t> order(outputs_);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, [&](auto a, auto b) { return lengths[a] > lengths[b]; });
        for (Index first = 0; first < outputs_ && lengths[order[first]] > 0;
             first += PrunedGroup::kHeight) {
            PrunedGroup group{{}, static_cast<std::int32_t>(terms_.size()), 0};
            for (Index step = 0; step < lengths[order[first]]; ++step) {
                std::uint32_t term = 0;
                for (int member = 0; member < PrunedGroup::kHeight; ++member) {
                    const std::int32_t output = group.outputs[member] =
                        order[std::min(first + member, outputs_ - 1)];
                    const bool real = first + member < outputs_ && step < lengths[output];
                    const Index input =
                        real ? lists[output * PrunedPattern::kDepth + step] : PrunedPattern::kDepth;
                    term |= static_cast<std::uint32_t>(input) << (8U * member);
                    places_.push_back(real ? offset + input * stride + output : -1);
                }
                terms_.push_back(term);
            }
            group.end_term = static_cast<std::int32_t>(terms_.size());
            groups_.push_back(group);
        }
        block_starts_.push_back(static_cast<std::int32_t>(groups_.size()));
    }

    Index inputs_;
    Index outputs_;
    std::vector<std::int32_t> block_starts_{0};
    std::vector<PrunedGroup> groups_;
    std::vector<std::uint32_t> terms_;
    std::vector<Index> places_;  // of each packed value in the full tensor; negative for padding
};

// How a pass reads a pruned tensor.
template <class T>
struct Packed {
    const Pattern* pattern = nullptr;  // null to read it like any other
    T* weights = nullptr;
};

}  // namespace pympl
