// Views of the caller's data. The caller may write to it at any time, so nothing that is read from
// it is used as an address without being bounded first.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "engine/specs.hpp"

namespace pympl {

// Element i of a one-column source of int32 or int64.
inline Index read_index(const Source& source, Index i) {
    const std::byte* from = source.data + i * source.row_bytes;
    if (source.dtype == Dtype::i32) {
        std::int32_t value = 0;
        std::memcpy(&value, from, sizeof value);
        return value;
    }
    Index value = 0;
    std::memcpy(&value, from, sizeof value);
    return value;
}

class Csr {
  public:
    // Each source is one column.
    Csr(const Source& values, const Source& indices, const Source& starts, Index columns)
        : values(values),
          indices(indices),
          starts(starts),
          rows(starts.rows - 1),
          columns(columns) {
        for (const Source* source : {&indices, &starts}) {
            require(source->dtype == Dtype::i32 || source->dtype == Dtype::i64,
                    "CSR indices and indptr must be int32 or int64");
        }
        require(rows >= 0 && read_index(starts, 0) == 0, "CSR indptr must start with 0");
        for (Index row = 0; row < rows; ++row) check_row(row);
    }

    [[nodiscard]] Range entries(Index row) const {
        const Index stored = std::min(values.rows, indices.rows);
        const Index begin = std::clamp<Index>(read_index(starts, row), 0, stored);
        return {begin, std::clamp(read_index(starts, row + 1), begin,
                                  std::min(stored, begin + longest_row))};
    }
    [[nodiscard]] Index column(Index entry) const {
        return std::clamp<Index>(read_index(indices, entry), 0, columns - 1);
    }

    Source values;
    Source indices;
    Source starts;
    Index rows;
    Index columns;
    Index longest_row = 1;
    Index entry_count = 0;

  private:
    void check_row(Index row) {
        const auto refuse = [row](const std::string& fault) {
            throw std::invalid_argument("the CSR matrix is malformed at row " +
                                        std::to_string(row) + ": " + fault);
        };
        const Index end = read_index(starts, row + 1);
        if (end < entry_count || end > std::min(values.rows, indices.rows))
            refuse("indptr must rise and stay within data and indices");
        longest_row = std::max(longest_row, end - entry_count);
        for (Index before = -1; entry_count < end; ++entry_count) {
            const Index index = read_index(indices, entry_count);
            if (index < 0 || index >= columns) {
                refuse("column index " + std::to_string(index) + " is outside 0 to " +
                       std::to_string(columns - 1));
            }
            if (index <= before)
                refuse("its indices are unsorted or repeated; call sum_duplicates()");
            before = index;
        }
    }
};

struct Inputs {
    Source dense{};
    const Csr* sparse = nullptr;

    [[nodiscard]] Index rows() const { return sparse != nullptr ? sparse->rows : dense.rows; }
    [[nodiscard]] Index columns() const {
        return sparse != nullptr ? sparse->columns : dense.columns;
    }
    [[nodiscard]] double entries_per_row() const {
        if (sparse == nullptr) return static_cast<double>(dense.columns);
        return static_cast<double>(sparse->entry_count) /
               static_cast<double>(std::max<Index>(rows(), 1));
    }
};

struct Labels {
    std::optional<Source> targets;
    std::optional<Source> weights;
};

struct Data {
    Inputs inputs;
    std::vector<Labels> labels;  // for each head
};

// Some rows of a data set, in order.
struct Selection {
    const Index* numbers = nullptr;  // null for all of them
    Index count = 0;
    Index available = 0;

    static Selection all(Index rows) { return {nullptr, rows, rows}; }

    [[nodiscard]] Index operator[](Index position) const {
        return numbers == nullptr ? position
                                  : std::clamp<Index>(numbers[position], 0, available - 1);
    }
};

}  // namespace pympl
