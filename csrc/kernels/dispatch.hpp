// Chooses the instruction set at run time.
#pragma once

#include <type_traits>
#include <vector>

#include "kernels/kernels.hpp"

namespace pympl {

// Those that this processor runs, the fastest first.
const std::vector<InstructionSet>& available_instruction_sets();

// The one that PYMPL_ISA names, or else the fastest. Throws if it names none that is available.
const InstructionSet& chosen_instruction_set();

template <class T>
const Kernels<T>& kernels_of(const InstructionSet& set = chosen_instruction_set()) {
    if constexpr (std::is_same_v<T, float>) return set.float32;
    else return set.float64;
}

}  // namespace pympl
