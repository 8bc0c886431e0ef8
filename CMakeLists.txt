cmake_minimum_required(VERSION 3.20...4.0)
project(pympl LANGUAGES CXX)

option(PYMPL_PYTHON "Build the Python module" ON)
option(PYMPL_TESTS "Build the C++ tests" OFF)
option(PYMPL_OPENMP "Use OpenMP if the compiler has it" ON)
set(PYMPL_SANITIZE "" CACHE STRING "Sanitizers, as in -fsanitize=")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Link-time optimisation could move code from one instruction set's object into another's.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include_directories(csrc)
# Kernels that replace each other must round alike, so only explicit multiply-adds are fused.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno)
if(PYMPL_SANITIZE)
  add_compile_options(-fsanitize=${PYMPL_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${PYMPL_SANITIZE})
endif()

add_library(pympl_engine STATIC csrc/engine/threads.cpp csrc/kernels/dispatch.cpp)

# The one kernel source, compiled with the given flags into the table `symbol`.
function(add_instruction_set name symbol)
  add_library(kernels_${name} OBJECT csrc/kernels/table.cpp)
  target_compile_definitions(kernels_${name} PRIVATE PYMPL_TABLE=${symbol} PYMPL_NAME="${name}")
  target_compile_options(kernels_${name} PRIVATE -fno-exceptions ${ARGN})
  target_sources(pympl_engine PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
  set_property(GLOBAL APPEND PROPERTY PYMPL_KERNEL_TARGETS kernels_${name})
endfunction()

add_instruction_set(baseline kBaseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" PYMPL_IS_X86)
if(PYMPL_IS_X86)
  # Haswell, the one AVX2 core without PREFETCHW, runs it as a no-op.
  set(avx2 -mavx2 -mfma -mbmi -mpopcnt -mprfchw)
  add_instruction_set(avx2 kAvx2 ${avx2})
  add_instruction_set(avx512 kAvx512 ${avx2} -mavx512f -mavx512vl -mavx512bw -mavx512dq -mavx512bf16)
  target_compile_definitions(pympl_engine PRIVATE PYMPL_X86_SETS)
endif()

find_package(Threads REQUIRED)
target_link_libraries(pympl_engine PUBLIC Threads::Threads)
if(PYMPL_OPENMP)
  if(APPLE)
    list(APPEND CMAKE_PREFIX_PATH /opt/homebrew/opt/libomp /usr/local/opt/libomp)
  endif()
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(pympl_engine PRIVATE OpenMP::OpenMP_CXX)
  endif()
endif()

if(PYMPL_PYTHON)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core
    csrc/bindings/learner.cpp
    csrc/bindings/network.cpp
    csrc/bindings/functions.cpp
    csrc/bindings/specs.cpp
    csrc/bindings/module.cpp)
  target_compile_options(_core PRIVATE -O2)
  target_compile_definitions(_core PRIVATE
    PYMPL_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
  target_link_libraries(_core PRIVATE pympl_engine)
  install(TARGETS _core LIBRARY DESTINATION pympl)
endif()

if(PYMPL_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
