# add_sanitized_test(<name> <target> <arguments>...) runs a program that was built with sanitizers.

# Sanitizers can fail to map their shadow memory where addresses are widely randomised.
find_program(KEYREDUCE_SETARCH setarch)
execute_process(COMMAND ${KEYREDUCE_SETARCH} -R true RESULT_VARIABLE refused ERROR_QUIET)
if(NOT refused)
  set(launcher ${KEYREDUCE_SETARCH} -R)
endif()

function(add_sanitized_test name target)
  add_test(NAME ${name}
    COMMAND ${launcher} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${target}> ${ARGN})
  # Fibers do not tell AddressSanitizer of stack frames that outlive a switch, and torch keeps
  # memory until the process ends.
  set(asan detect_stack_use_after_return=0:detect_leaks=0:allocator_may_return_null=1)
  # A fuzzer recognises memory that was never written by what AddressSanitizer fills it with.
  string(APPEND asan :max_malloc_fill_size=1048576)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "ASAN_OPTIONS=${asan};TSAN_OPTIONS=halt_on_error=1;UBSAN_OPTIONS=print_stacktrace=1;OMP_WAIT_POLICY=passive")
endfunction()
