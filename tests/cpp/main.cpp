#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "kernels/dispatch.hpp"

int main(int count, char** arguments) {
    std::cout << "instruction sets:";
    for (const auto& set : pympl::available_instruction_sets()) std::cout << ' ' << set.name;
    std::cout << '\n';
    return doctest::Context(count, arguments).run();
}
