find_package(doctest REQUIRED)

add_executable(pympl_tests
  test_engine.cpp
  main.cpp
  test_activations.cpp
  test_elementwise.cpp
  test_inputs.cpp
  test_losses.cpp
  test_products.cpp
  test_updates.cpp)
target_link_libraries(pympl_tests PRIVATE pympl_engine doctest::doctest)
# The kernels keep the build's optimisation. The code that drives them takes longer to optimise
# than to run.
target_compile_options(pympl_tests PRIVATE -O0)
target_compile_definitions(pympl_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

add_test(NAME kernels COMMAND pympl_tests --source-file-exclude=*test_engine.cpp)
add_test(NAME engine COMMAND pympl_tests --source-file=*test_engine.cpp)
set_tests_properties(kernels engine PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")

function(add_symbol_test name target)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
    -DOBJECT=$<TARGET_OBJECTS:${target}> -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
endfunction()

get_property(kernel_targets GLOBAL PROPERTY PYMPL_KERNEL_TARGETS)
foreach(target IN LISTS kernel_targets)
  add_symbol_test(${target}_shares_no_code ${target})
endforeach()

add_library(shared_code OBJECT shared_code.cpp)
add_symbol_test(shared_code_is_noticed shared_code)
set_tests_properties(shared_code_is_noticed PROPERTIES PASS_REGULAR_EXPRESSION "int twice<int>")
