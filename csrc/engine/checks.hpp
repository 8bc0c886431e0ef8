// Refuses bad data before any work is done on it, naming the argument and the row.
#pragma once

#include <cmath>
#include <sstream>

#include "engine/data.hpp"
#include "engine/workspace.hpp"

namespace pympl {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
    std::ostringstream message;
    (message << ... << parts);
    throw std::invalid_argument(message.str());
}

template <class T>
class Checker {
  public:
    Checker(const Kernels<T>& kernels, const Control& control, std::string label)
        : kernels_(kernels), control_(control), label_(std::move(label)) {
        if (!label_.empty() && label_.back() != ' ') label_ += ' ';
    }

    void check_width(const Inputs& inputs, Index width) const {
        if (inputs.columns() == width) return;
        refuse(label_, "X has ", inputs.columns(), " columns, but the model expects ", width,
               " inputs", width == 1 && inputs.rows() == 1 ? "; one column is X[:, None]" : "");
    }

    void check_finite(const Inputs& inputs) const {
        if (inputs.sparse == nullptr) return check_values(inputs.dense, label_ + "X");
        const Csr& matrix = *inputs.sparse;
        Source values = matrix.values;
        values.rows = matrix.entry_count;
        const Index entry = first_bad_row(values, accept_any);
        if (entry == values.rows) return;
        Index row = 0;
        while (row + 1 < matrix.rows && matrix.entries(row).end <= entry) ++row;
        refuse_not_finite(label_ + "X", read_row(values, entry)[0], row, matrix.column(entry));
    }

    void check_labels(const Labels& labels, const Head& head, Index rows) const {
        const std::string task = head.name.empty() ? "" : "['" + head.name + "']";
        if (labels.weights) {
            const std::string name = label_ + "sample_weight" + task;
            check_shape(*labels.weights, name, rows, head.width, true);
            require(!head.custom || labels.weights->columns == 1,
                    "a custom loss takes one weight for each row");
            check_values(*labels.weights, name);
        }
        if (head.custom) return;
        if (!labels.targets) refuse("y is missing");
        const std::string name = label_ + "y" + task;
        check_shape(*labels.targets, name, rows, head.width, head.kind == LossKind::cross_entropy);
        check_targets(*labels.targets, head, name);
    }

  private:
    static bool accept_any(const T* /*row*/) { return true; }

    static void check_shape(const Source& source, const std::string& name, Index rows, Index width,
                            bool one_will_do) {
        if (source.rows != rows) refuse(name, " has ", source.rows, " rows, but X has ", rows);
        if (source.columns == width || (one_will_do && source.columns == 1)) return;
        refuse(name, " has ", source.columns, " column(s), but the model has ", width,
               " output(s) for it; expected shape (", rows, ", ", width, ")");
    }

    void check_targets(const Source& targets, const Head& head, const std::string& name) const {
        const auto each = [&](auto accepts, const auto&... expected) {
            check_values(
                targets, name,
                [&](const T* row) { return std::all_of(row, row + targets.columns, accepts); },
                [&](const std::vector<T>& values, Index row) {
                    refuse(name, " has ", *std::ranges::find_if_not(values, accepts), " at row ",
                           row, "; expected ", expected...);
                });
        };
        const auto sum = [&](const T* row) {
            return std::accumulate(row, row + targets.columns, 0.0);
        };
        const auto classes = static_cast<T>(head.width);
        if (head.kind == LossKind::cross_entropy && targets.columns < head.width) {
            each(
                [classes](T y) {
                    return y >= 0 && y < classes && y == static_cast<T>(static_cast<Index>(y));
                },
                "a whole class index from 0 to ", head.width - 1, ", as the model has ", head.width,
                " outputs. Encode the labels, or give the model one output for each class");
        } else if (head.kind == LossKind::cross_entropy) {
            each([](T y) { return y >= 0; }, "probabilities, which are not negative");
            check_values(
                targets, name, [&](const T* row) { return std::abs(sum(row) - 1) <= 1e-3; },
                [&](const std::vector<T>& values, Index row) {
                    refuse(name, " sums to ", sum(values.data()), " at row ", row,
                           "; expected probabilities that sum to 1. For several labels at once use "
                           "BinaryCrossEntropy");
                });
        } else if (head.kind == LossKind::binary_cross_entropy) {
            each([](T y) { return y >= 0 && y <= 1; },
                 "a binary target between 0 and 1. Map labels such as -1 and 1 to 0 and 1");
        } else if (head.kind == LossKind::poisson) {
            each([](T y) { return y >= 0; },
                 "a count, which is not negative. Use MSE for targets of either sign");
        } else {
            check_values(targets, name);
        }
    }

    void check_values(const Source& source, const std::string& name) const {
        check_values(source, name, accept_any, [](const std::vector<T>&, Index) {});
    }

    template <class Accepts, class Complain>
    void check_values(const Source& source, const std::string& name, const Accepts& accepts,
                      const Complain& complain) const {
        const Index row = first_bad_row(source, accepts);
        if (row == source.rows) return;
        const std::vector<T> values = read_row(source, row);
        for (Index column = 0; column < source.columns; ++column) {
            if (!std::isfinite(values[column]))
                refuse_not_finite(name, values[column], row, column);
        }
        if (!accepts(values.data())) complain(values, row);
    }

    [[noreturn]] static void refuse_not_finite(const std::string& name, T value, Index row,
                                               Index column) {
        const char* too_large =
            sizeof(T) == 4 ? "infinity, or a value too large for float32," : "infinity";
        refuse(name, " has ", std::isnan(value) ? "NaN" : too_large, " at row ", row, ", column ",
               column, "; expected finite numbers. Fill in or drop such values");
    }

    [[nodiscard]] std::vector<T> read_row(const Source& source, Index row) const {
        std::vector<T> values(source.columns);
        kernels_.gather({values.data(), 1, source.columns, 0}, source, &row);
        return values;
    }

    // The first row that is not finite or not accepted, or the number of rows.
    template <class Accepts>
    [[nodiscard]] Index first_bad_row(const Source& source, const Accepts& accepts) const {
        if (source.rows == 0) return 0;
        const Index step = std::clamp<Index>(4096 / source.columns, 1, source.rows);
        const Index chunk_rows = 64 * step;
        // It is one pass over memory, which repays waking other threads only past millions of
        // values.
        const double values =
            static_cast<double>(source.rows) * static_cast<double>(source.columns);
        const Index threads = threads_for(values / 128, control_);
        Crew<T> crew(threads, threads, {step, source.columns}, control_);
        std::atomic<Index> first{source.rows};
        crew.for_each_chunk(
            ceil_div(source.rows, chunk_rows), false, [&](const Team& team, Index chunk) -> Flags {
                if (team.rank > 0) return 0;
                const Workspace<T>& workspace = crew.workspace(team);
                const Index end = std::min(source.rows, (chunk + 1) * chunk_rows);
                for (Index top = chunk * chunk_rows; top < end; top += step) {
                    const Matrix<T> block{workspace.matrices.data(), std::min(step, end - top),
                                          source.columns, source.columns};
                    std::iota(workspace.row_numbers.data(),
                              workspace.row_numbers.data() + block.rows, top);
                    kernels_.gather(block, source, workspace.row_numbers.data());
                    const bool finite =
                        kernels_.all_finite({block.data, 1, block.rows * block.columns, 0});
                    for (Index i = 0; i < block.rows; ++i) {
                        if ((finite || kernels_.all_finite(block.slice({i, i + 1}))) &&
                            accepts(block.row(i)))
                            continue;
                        for (Index seen = first;
                             top + i < seen && !first.compare_exchange_weak(seen, top + i);) {
                        }
                        return kNotFinite;
                    }
                }
                return 0;
            });
        return first;
    }

    const Kernels<T>& kernels_;
    const Control& control_;
    std::string label_;
};

}  // namespace pympl
