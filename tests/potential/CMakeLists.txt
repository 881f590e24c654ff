# The evaluator of frozen potentials, through its public header.

set(cases test_damaged_files.cpp test_domains.cpp test_stock_results.cpp)
set(KEYREDUCE_DAMAGED_FILES 240 CACHE STRING "How many damaged files the tests of potentials try")
add_executable(potential_tests ${cases})
target_link_libraries(potential_tests PRIVATE test_main)
target_compile_definitions(potential_tests PRIVATE
  KEYREDUCE_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures"
  KEYREDUCE_DAMAGED_FILES=${KEYREDUCE_DAMAGED_FILES})
# The evaluator opens the copy of vesin that lies beside it.
set_target_properties(potential_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/spmm/potential
  UNITY_BUILD ${KEYREDUCE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
add_sanitized_test(potential potential_tests)
target_link_libraries(potential_tests PRIVATE keyreduce_potential)
# The sanitizers do not run under an emulator.
if(KEYREDUCE_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()

# Every build runs these tests under the sanitizers. For that, the evaluator and the loops of the
# baseline instruction set are compiled again, and take the place of those in the library.
foreach(library keyreduce_potential keyreduce_potential_baseline)
  get_target_property(folder ${library} SOURCE_DIR)
  get_target_property(sources ${library} SOURCES)
  list(FILTER sources INCLUDE REGEX "[.]cpp$")
  list(TRANSFORM sources PREPEND ${folder}/)
  target_sources(potential_tests PRIVATE ${sources})
endforeach()
target_compile_definitions(potential_tests PRIVATE KEYREDUCE_ISA=baseline KEYREDUCE_FEW_LOOPS)
target_compile_options(potential_tests PRIVATE ${keyreduce_sanitizers} -O0)
target_link_options(potential_tests PRIVATE ${keyreduce_sanitizers})

foreach(isa IN LISTS keyreduce_isas)
  add_test(NAME ${isa}_code_of_potentials_stays_private
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa}
            "-DOBJECTS=$<TARGET_OBJECTS:keyreduce_potential_${isa}>"
            -P ${PROJECT_SOURCE_DIR}/tests/engine/isa_symbols.cmake)
endforeach()
