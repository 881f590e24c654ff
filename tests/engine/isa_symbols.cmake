# Fails if code for one instruction set defines a function outside that set's namespace. The linker
# could pick such a copy for a caller on a processor that cannot run it.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECTS}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" functions "${symbols}")
list(FILTER functions EXCLUDE REGEX "${ISA}|__clang_call_terminate")
if(functions OR NOT symbols MATCHES "${ISA}")
  message(FATAL_ERROR "Functions outside the namespace ${ISA}: ${functions}")
endif()
