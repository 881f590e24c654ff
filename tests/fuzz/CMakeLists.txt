# libFuzzer programs for all code that takes indices from outside. See CONTRIBUTING.md.

add_compile_definitions(KEYREDUCE_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

if(NOT KEYREDUCE_SANITIZE)
  # So that every build notices a change that breaks them, and the linter sees them.
  add_library(fuzzers OBJECT fuzz_graph.cpp fuzz_grouping.cpp fuzz_offsets.cpp
    fuzz_operators.cpp fuzz_stored.cpp)
  target_compile_options(fuzzers PRIVATE -O0)
  target_link_libraries(fuzzers PRIVATE keyreduce::keyreduce keyreduce_options)
  return()
endif()

set(KEYREDUCE_FUZZ_SECONDS 30 CACHE STRING "How long each fuzzer runs as a test")

# Coverage guides the search through the checks. In the vector loops it would only slow it down.
foreach(target keyreduce_engine keyreduce_spmm keyreduce_ops)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()

foreach(name graph grouping offsets operators stored)
  add_executable(fuzz_${name} fuzz_${name}.cpp)
  target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${name} PRIVATE keyreduce_options
    $<IF:$<STREQUAL:${name},grouping>,keyreduce_engine,keyreduce::keyreduce>)
  set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus_${name})
  file(MAKE_DIRECTORY ${corpus})
  # A size that cannot fit must make an allocation fail, not stop the fuzzer.
  add_sanitized_test(fuzz_${name} fuzz_${name} ${corpus} -max_total_time=${KEYREDUCE_FUZZ_SECONDS}
    -seed=1 -max_len=256 -len_control=0 -entropic_scale_per_exec_time=1 -timeout=20
    -malloc_limit_mb=2000000000 -rss_limit_mb=4000)
endforeach()
