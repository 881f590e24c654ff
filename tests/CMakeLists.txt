include(${PROJECT_SOURCE_DIR}/cmake/Catch2.cmake)

# Optimising the tests' own code costs more time than it saves.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)

add_library(test_main STATIC main.cpp)
target_compile_options(test_main PRIVATE -O0)
target_link_libraries(test_main PUBLIC Catch2::Catch2 keyreduce_options)

add_executable(engine_tests
  engine/cpu_engines.cpp
  engine/test_cost_model.cpp
  engine/test_edge_jobs.cpp
  engine/test_float16.cpp
  engine/test_grouping.cpp
  engine/test_hag.cpp
  engine/test_jobs.cpp
  engine/test_schedule.cpp
  engine/test_threads.cpp
  engine/test_validation.cpp)
target_link_libraries(engine_tests PRIVATE keyreduce_spmm test_main)
add_test(NAME engine COMMAND engine_tests)

add_executable(api_tests
  api/test_block.cpp api/test_graph.cpp api/test_plan.cpp api/test_reductions.cpp)
target_compile_options(api_tests PRIVATE -O0)
target_link_libraries(api_tests PRIVATE keyreduce::keyreduce test_main)
add_test(NAME api COMMAND api_tests)

set_target_properties(engine_tests api_tests PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY})

foreach(isa IN LISTS keyreduce_isas)
  add_test(NAME ${isa}_code_stays_private
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa}
            "-DOBJECTS=$<TARGET_OBJECTS:keyreduce_engine_${isa}>;$<TARGET_OBJECTS:keyreduce_spmm_${isa}>"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/engine/isa_symbols.cmake)
endforeach()

add_subdirectory(emulation)
