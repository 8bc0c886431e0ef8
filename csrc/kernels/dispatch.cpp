#include "kernels/dispatch.hpp"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace pympl {

extern const InstructionSet kBaseline;
#if defined(PYMPL_X86_SETS)
extern const InstructionSet kAvx2;
extern const InstructionSet kAvx512;
#endif

namespace {

std::vector<InstructionSet> detect() {
    std::vector<InstructionSet> sets;
#if defined(PYMPL_X86_SETS)
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("popcnt");
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
        sets.push_back(kAvx512);
        if (!__builtin_cpu_supports("avx512bf16")) sets.back().float32.multiply_bfloat16 = nullptr;
    }
    if (avx2) sets.push_back(kAvx2);
#endif
    sets.push_back(kBaseline);
    return sets;
}

const InstructionSet& choose() {
    const auto& sets = available_instruction_sets();
    const char* variable = std::getenv("PYMPL_ISA");  // NOLINT(concurrency-mt-unsafe): read once
    const std::string wanted = variable == nullptr ? "" : variable;
    std::string names;
    for (const InstructionSet& set : sets) {
        if (wanted.empty() || wanted == set.name) return set;
        names += (names.empty() ? "" : ", ") + std::string(set.name);
    }
    throw std::invalid_argument("PYMPL_ISA is '" + wanted +
                                "', but this machine runs only: " + names);
}

}  // namespace

const std::vector<InstructionSet>& available_instruction_sets() {
    // Never destroyed: a daemon thread may still be calling kernels while the process exits.
    static const auto* const sets = new std::vector<InstructionSet>(detect());
    return *sets;
}

const InstructionSet& chosen_instruction_set() {
    static const InstructionSet& set = choose();
    return set;
}

}  // namespace pympl
