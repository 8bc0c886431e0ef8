// Alters a thread's rows of a chunk, afresh in each step.
#pragma once

#include "engine/loader.hpp"
#include "engine/randomness.hpp"

namespace pympl {

template <class T>
class Augmenter {
  public:
    Augmenter(std::vector<Augmentation> stages, Index inputs) : stages_(std::move(stages)) {
        // A partner row is loaded unaltered, so mixing comes first.
        std::ranges::stable_sort(
            stages_, {}, [](const auto& stage) { return stage.kind != Augmentation::Kind::mixup; });
        for (const Augmentation& stage : stages_) {
            require(stage.amount >= 0 && stage.amount < 1e9,
                    "an augmentation's amount lies between 0 and 1e9");
            require(stage.kind != Augmentation::Kind::mixup || stage.amount > 1e-6,
                    "mixup's alpha must be positive");
            if (stage.kind != Augmentation::Kind::shift && stage.kind != Augmentation::Kind::flip)
                continue;
            const ImageMove& image = stage.image;
            require(
                image.height > 0 && image.width > 0 && image.channels > 0 &&
                    checked_size(checked_size(image.height, image.width), image.channels) == inputs,
                "the image's height, width and channels must multiply to the model's number of "
                "inputs");
        }
    }

    [[nodiscard]] bool empty() const { return stages_.empty(); }
    [[nodiscard]] bool mixes() const {
        return !empty() && stages_[0].kind == Augmentation::Kind::mixup;
    }

    void apply(const Pass<T>& pass, const Plan<T>& plan, const std::vector<Head>& heads,
               const Data& data, const Selection& rows) const {
        const Range own = pass.own_rows();
        for (Index index = 0; index < std::ssize(stages_); ++index) {
            const Augmentation& stage = stages_[index];
            // Dropout takes the counters from 0 up.
            const RandomPlace place{derive_key(pass.key, -2 - index), pass.first_row + own.begin,
                                    0};
            if (stage.kind == Augmentation::Kind::noise) {
                pass.kernels.add_noise(pass[plan.input().value].slice(own),
                                       static_cast<T>(stage.amount), place);
            } else if (stage.kind == Augmentation::Kind::mixup) {
                mix(pass, plan, heads, data, rows, stage.amount, place);
            } else {
                move_images(pass, plan, stage, place);
            }
        }
    }

  private:
    static void move_images(const Pass<T>& pass, const Plan<T>& plan, const Augmentation& stage,
                            RandomPlace place) {
        const Range own = pass.own_rows();
        const Matrix<T> images = pass[plan.input().value].slice(own);
        const Matrix<T> original = pass[plan.other_input].slice({own.begin, own.begin + 1});
        for (Index i = 0; i < images.rows; ++i) {
            Draws draws(derive_key(place.key, place.row + i));
            const auto offset = [&](Index side) {
                const Index reach = std::min(static_cast<Index>(stage.amount), side - 1);
                return draws.below(2 * reach + 1) - reach;
            };
            ImageMove move = stage.image;
            move.down = offset(move.height);
            move.right = offset(move.width);
            move.flip_horizontal = move.flip_horizontal && draws.below(2) == 1;
            move.flip_vertical = move.flip_vertical && draws.below(2) == 1;
            if (move.down == 0 && move.right == 0 && !move.flip_horizontal && !move.flip_vertical)
                continue;
            pass.kernels.copy(original, images.slice({i, i + 1}));
            pass.kernels.move_image(images.row(i), original.data, move);
        }
    }

    // Each row is blended with any other training row.
    static void mix(const Pass<T>& pass, const Plan<T>& plan, const std::vector<Head>& heads,
                    const Data& data, const Selection& rows, double alpha, RandomPlace place) {
        const Range own = pass.own_rows();
        Index* partners = pass.workspace.row_numbers.data() + own.begin;
        for (Index i = 0; i < own.size(); ++i) {
            partners[i] = rows[Draws(derive_key(~place.key, place.row + i)).below(rows.count)];
        }
        load_inputs(pass, plan.other_input, data.inputs, partners, false);
        load_labels(pass, plan.other_targets, plan.other_weights, heads, data, partners);
        for (Index i = own.begin; i < own.end; ++i) {
            const auto share =
                static_cast<T>(Draws(derive_key(place.key, place.row + i - own.begin)).beta(alpha));
            pass.kernels.blend(pass[plan.input().value].slice({i, i + 1}),
                               pass[plan.other_input].slice({i, i + 1}), share);
            Index column = 0;
            for (std::size_t head = 0; head < heads.size(); ++head) {
                for (const Index end = column + heads[head].width; column < end; ++column) {
                    mix_label(pass, plan, i, column, share, data.labels[head].weights.has_value());
                }
            }
        }
    }

    // Targets mix in proportion to their weights, so a missing label lends nothing.
    static void mix_label(const Pass<T>& pass, const Plan<T>& plan, Index row, Index column,
                          T share, bool weighted) {
        if (weighted) {
            T& weight = pass[plan.weights].row(row)[column];
            const T other = share * pass[plan.other_weights].row(row)[column];
            weight = (1 - share) * weight + other;
            share = weight != 0 ? other / weight : 0;
        }
        T& target = pass[plan.targets].row(row)[column];
        target += share * (pass[plan.other_targets].row(row)[column] - target);
    }

    std::vector<Augmentation> stages_;
};

}  // namespace pympl
