# The CUDA sources, compiled as C++ against a small emulation of the device. It needs no nvcc.

get_property(kernel_sources GLOBAL PROPERTY KEYREDUCE_CUDA_KERNELS)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)

add_library(emulator STATIC emulator.cpp)
target_link_libraries(emulator PUBLIC keyreduce_options)
target_include_directories(emulator INTERFACE include)
target_compile_definitions(emulator INTERFACE KEYREDUCE_ISA=emulated KEYREDUCE_SMALL_LIMITS)
# On a GPU an aligned struct may stand for its elements.
target_compile_options(emulator INTERFACE -UNDEBUG -ffp-contract=off -fno-strict-aliasing)

# The engine's own tests, compiled once for both sanitizers. What those watch is the kernels.
add_library(emulated_tests OBJECT
  ../engine/test_edge_jobs.cpp ../engine/test_folds.cpp ../engine/test_jobs.cpp
  ../engine/test_tensor_product.cpp emulated_engine.cpp test_cuda.cpp test_device_grouping.cpp)
target_link_libraries(emulated_tests PUBLIC test_main PRIVATE emulator)
set_target_properties(emulated_tests PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY})

# UBSan's alignment check stands in for the fault that a GPU raises on a misaligned access.
set(asan -fsanitize=address,alignment -fno-sanitize-recover=all)
set(tsan -fsanitize=thread)

# Each sanitizer compiles all kernels again.
set(sanitizers asan)
if(KEYREDUCE_SLOW_TESTS)
  list(APPEND sanitizers tsan)
endif()

foreach(sanitizer IN LISTS sanitizers)
  add_executable(cuda_${sanitizer} ${kernel_sources})
  target_link_libraries(cuda_${sanitizer} PRIVATE emulated_tests)
  add_executable(planted_${sanitizer} planted_faults.cpp)
  foreach(target cuda_${sanitizer} planted_${sanitizer})
    target_link_libraries(${target} PRIVATE emulator)
    target_compile_options(${target} PRIVATE ${${sanitizer}} -g1)
    target_link_options(${target} PRIVATE ${${sanitizer}})
    add_sanitized_test(${target} ${target})
  endforeach()
endforeach()

function(expect_caught fault sanitizer report)
  add_sanitized_test(catches_${fault} planted_${sanitizer} ${fault})
  set_tests_properties(catches_${fault} PROPERTIES PASS_REGULAR_EXPRESSION ${report})
endfunction()
expect_caught(overrun asan "AddressSanitizer: heap-buffer-overflow")
expect_caught(divergent asan "never reach a barrier")
if(KEYREDUCE_SLOW_TESTS)
  expect_caught(no-barrier tsan "ThreadSanitizer: data race")
endif()

# The whole library with CPU tensors on the CUDA route. `--component emulated` installs it over the
# real one, in a copy of the Python package.
add_library(keyreduce_emulated SHARED emulated_devices.cpp ${kernel_sources})
target_link_libraries(keyreduce_emulated PRIVATE keyreduce_ops keyreduce_cuda_backend emulator)
set_target_properties(keyreduce_emulated PROPERTIES OUTPUT_NAME keyreduce)
install(TARGETS keyreduce_emulated LIBRARY DESTINATION lib COMPONENT emulated EXCLUDE_FROM_ALL)
