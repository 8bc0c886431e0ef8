// Packs pruned tensors for the length of a long prediction or of an epoch. The full tensors stay
// the model's one true state.
#pragma once

#include <map>
#include <mutex>

#include "engine/plan.hpp"

namespace pympl {

// The tensors that the pruned kernels can serve and would speed up, with their non-zero counts.
template <class T>
std::vector<std::pair<Index, Index>> packable(const Kernels<T>& kernels,
                                              const Parameters<T>& parameters, const Plan<T>& plan,
                                              bool sparse_input) {
    std::vector<std::pair<Index, Index>> found;
    for (const Index index : plan.untied_weights) {
        const Tensor& tensor = parameters.tensor(index);
        if (!parameters.pruned(index) || (sparse_input && index == plan.ops[1]->uses[0].tensor))
            continue;
        const Index nonzeros = kernels.count_nonzeros(parameters[index]);
        if (Pattern::pays(tensor.rows, tensor.columns, nonzeros))
            found.emplace_back(index, nonzeros);
    }
    return found;
}

// Patterns from earlier predictions. One still holds if it finds all of the tensor's non-zeros.
struct PatternCache {
    std::mutex mutex;
    std::map<Index, std::shared_ptr<const Pattern>> patterns;
};

template <class T>
class PackedForPrediction {
  public:
    PackedForPrediction(const Kernels<T>& kernels, const Parameters<T>& parameters,
                        const Plan<T>& plan, bool sparse_input, PatternCache& cache) {
        for (const auto& [index, nonzeros] : packable(kernels, parameters, plan, sparse_input)) {
            packed_.resize(parameters.count());
            const std::scoped_lock lock(cache.mutex);
            auto& pattern = cache.patterns[index];
            auto& values = values_.emplace_back();
            const auto pack = [&, tensor = index] {
                values.assign(pattern->packed_rows() * Pattern::kColumns, 0);
                pattern->pack(values.data(), parameters[tensor].data);
                return kernels.count_nonzeros({values.data(), 1, std::ssize(values), 0});
            };
            if (!pattern || pack() != nonzeros ||
                pattern->packed_rows() * Pattern::kColumns > 2 * nonzeros + 65536) {
                pattern = std::make_shared<const Pattern>(parameters[index]);
                pack();
            }
            packed_[index] = {patterns_.emplace_back(pattern).get(), values.data()};
        }
    }

    [[nodiscard]] const Packed<T>* packed() const {
        return packed_.empty() ? nullptr : packed_.data();
    }

  private:
    std::vector<std::shared_ptr<const Pattern>> patterns_;
    std::vector<std::vector<T>> values_;
    std::vector<Packed<T>> packed_;
};

// A second set of parameters and moments, in which pruned tensors hold their non-zeros alone. The
// update rules treat each weight on its own, so they need not know. Writes back when it ends.
template <class T>
class PackedForTraining {
  public:
    using Patterns = std::map<Index, Pattern>;

    // Found afresh each time, so that a resumed run adds in the same order as an unbroken one.
    static Patterns patterns_for(const Kernels<T>& kernels, const Parameters<T>& full,
                                 const Plan<T>& plan, const Optimizer<T>& optimizer,
                                 bool sparse_input) {
        Patterns patterns;
        for (const auto& found : packable(kernels, full, plan, sparse_input)) {
            if (!optimizer.acts_on_groups(found.first))
                patterns.emplace(found.first, full[found.first]);
        }
        return patterns;
    }

    PackedForTraining(Patterns patterns, const Parameters<T>& full,
                      const Optimizer<T>& full_optimizer)
        : patterns_(std::move(patterns)),
          full_(full),
          full_optimizer_(full_optimizer),
          parameters(packed_tensors()),
          optimizer(full_optimizer.blank_for(parameters)),
          packed(parameters.count()) {
        for (const auto& [index, pattern] : patterns_)
            packed[index] = {&pattern, parameters[index].data};
        for (Index index = 0; index < full.count(); ++index)
            parameters.set_pruned(index, full.pruned(index));
        transfer(true);
    }
    ~PackedForTraining() { transfer(false); }
    PackedForTraining(const PackedForTraining&) = delete;
    PackedForTraining& operator=(const PackedForTraining&) = delete;

  private:
    [[nodiscard]] std::vector<Tensor> packed_tensors() const {
        std::vector<Tensor> tensors;
        for (Index index = 0; index < full_.count(); ++index) {
            const auto found = patterns_.find(index);
            tensors.push_back(
                found == patterns_.end()
                    ? full_.tensor(index)
                    : Tensor{.shape = {found->second.packed_rows(), Pattern::kColumns}});
        }
        return tensors;
    }

    void transfer(bool inwards) const {
        const auto move = [&](T* own_buffer, T* full_buffer) {
            for (Index index = 0; own_buffer != nullptr && index < full_.count(); ++index) {
                const Matrix<T> own = parameters.tensor(index).in(own_buffer);
                T* full = full_.tensor(index).in(full_buffer).data;
                const Pattern* pattern = packed[index].pattern;
                if (pattern == nullptr)
                    std::copy_n(inwards ? full : own.data, own.rows * own.stride,
                                inwards ? own.data : full);
                else if (inwards) pattern->pack(own.data, full);
                else pattern->unpack(full, own.data);
            }
        };
        move(parameters.data(), full_.data());
        for (std::size_t i = 0; i < 2; ++i)
            move(optimizer.moments()[i], full_optimizer_.moments()[i]);
    }

    Patterns patterns_;
    const Parameters<T>& full_;
    const Optimizer<T>& full_optimizer_;

  public:
    Parameters<T> parameters;
    Optimizer<T> optimizer;
    std::vector<Packed<T>> packed;
};

}  // namespace pympl
