# Fails unless OBJECT exports one table and nothing else. Of a weak symbol the linker keeps any one
# copy, so a processor without AVX-512 could end up in the AVX-512 object's code.
execute_process(COMMAND ${NM} --extern-only --defined-only --demangle ${OBJECT}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
# AddressSanitizer marks each global with a symbol of its own.
string(REGEX REPLACE "[^\n]*asan[^\n]*\n" "" symbols "${symbols}")
if(NOT symbols MATCHES "^[0-9a-f]+ [DRS] pympl::k[A-Za-z0-9]+\n$")
  message(FATAL_ERROR "${OBJECT} must export its table alone, but has:\n${symbols}")
endif()
