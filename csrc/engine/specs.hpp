// Descriptions of what to compute. pympl/_core.pyi documents each field.
#pragma once

#include <functional>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/kernels.hpp"

namespace pympl {

inline void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

struct Diverged : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct LayerSpec {
    std::string kind;
    Index width = 0;
    std::vector<Index> tensors;
    std::vector<double> constants;

    [[nodiscard]] double constant(std::size_t index) const {
        return index < constants.size() ? constants[index] : 0.0;
    }
};

struct Shape {
    Index rows = 0;
    Index columns = 0;
};

// From outputs (m, n) and their row numbers, fills losses (m) and derivatives (m, n).
using CustomLoss =
    std::function<void(const Source& outputs, const Index* rows, const Matrix<double>& losses,
                       const Matrix<double>& derivatives)>;

struct Head {
    LossKind kind = LossKind::mse;
    Index width = 0;
    std::string name;
    double weight = 1;
    double smoothing = 0;
    double delta = 1;
    double ceiling = std::numeric_limits<double>::infinity();
    std::vector<double> pos_weight;
    CustomLoss custom;  // replaces `kind` if set
};

struct Rule {
    bool adam = false;
    double momentum = 0;
    bool nesterov = false;
    double beta2 = 0.999;
    double epsilon = 1e-8;
    double weight_decay = 0;
    double clip_norm = 0;
    bool rate_in_velocity = false;
    bool raw_epsilon = false;
    bool per_batch_weight = false;
};

struct TensorSettings {
    bool frozen = false;
    double l1 = 0;
    double l2 = 0;
    double group_lasso = 0;
    double max_norm = 0;
    double rate_scale = 1;
    double decay_scale = 1;
};

struct Augmentation {
    enum class Kind : std::uint8_t { noise, mixup, shift, flip };

    Kind kind = Kind::noise;
    double amount = 0;  // the deviation, alpha, or the most pixels
    ImageMove image{};  // the shape, and the flips that are allowed
};

}  // namespace pympl
