include(${PROJECT_SOURCE_DIR}/cmake/Catch2.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Sanitizers.cmake)

# Optimising the tests' own code costs more time than it saves.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)

add_library(test_main STATIC main.cpp)
target_compile_options(test_main PRIVATE -O0)
target_link_libraries(test_main PUBLIC Catch2::Catch2 keyreduce_options)

add_library(engine_cases OBJECT
  engine/cpu_engines.cpp
  engine/test_cost_model.cpp
  engine/test_edge_jobs.cpp
  engine/test_edge_loops.cpp
  engine/test_float16.cpp
  engine/test_fma.cpp
  engine/test_folds.cpp
  engine/test_grouping.cpp
  engine/test_hag.cpp
  engine/test_jobs.cpp
  engine/test_memory_limits.cpp
  engine/test_scatter.cpp
  engine/test_schedule.cpp
  engine/test_tensor_product.cpp
  engine/test_threads.cpp
  engine/test_validation.cpp)
target_link_libraries(engine_cases PUBLIC test_main)
set_target_properties(engine_cases PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
add_executable(engine_tests)
target_link_libraries(engine_tests PRIVATE engine_cases keyreduce_spmm)
add_sanitized_test(engine engine_tests)
if(TARGET keyreduce_potential)
  add_subdirectory(potential)
endif()
if(KEYREDUCE_ENGINE_ONLY)
  return()
endif()

add_executable(api_tests
  api/test_block.cpp api/test_equivariant.cpp api/test_graph.cpp api/test_plan.cpp
  api/test_reductions.cpp)
target_compile_options(api_tests PRIVATE -O0)
target_link_libraries(api_tests PRIVATE keyreduce::keyreduce test_main)
add_sanitized_test(api api_tests)

set_target_properties(api_tests PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY})

add_subdirectory(fuzz)
if(KEYREDUCE_SANITIZE)
  return()
endif()

# A sample of what KEYREDUCE_SANITIZE does, for every build. It watches the code that groups, checks
# and schedules. The vector loops take most of the time to compile, and are linked as they are.
add_executable(engine_sanitized)
foreach(library keyreduce_engine keyreduce_spmm)
  get_target_property(folder ${library} SOURCE_DIR)
  get_target_property(sources ${library} SOURCES)
  list(FILTER sources INCLUDE REGEX "[.]cpp$")
  list(TRANSFORM sources PREPEND ${folder}/)
  target_sources(engine_sanitized PRIVATE ${sources} $<TARGET_OBJECTS:${library}_baseline>)
endforeach()
target_compile_options(engine_sanitized PRIVATE ${keyreduce_sanitizers} -ffp-contract=off -O0)
target_link_options(engine_sanitized PRIVATE ${keyreduce_sanitizers})
target_link_libraries(engine_sanitized PRIVATE engine_cases keyreduce::openmp)
# Large cases are too slow without optimisation. KEYREDUCE_SANITIZE runs them.
add_sanitized_test(engine_sanitized engine_sanitized "~[large]")

foreach(isa IN LISTS keyreduce_isas)
  add_test(NAME ${isa}_code_stays_private
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa}
            "-DOBJECTS=$<TARGET_OBJECTS:keyreduce_engine_${isa}>;$<TARGET_OBJECTS:keyreduce_spmm_${isa}>"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/engine/isa_symbols.cmake)
endforeach()

add_subdirectory(emulation)
