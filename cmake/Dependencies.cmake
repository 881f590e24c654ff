# Finds what the build needs, and defines keyreduce::torch and keyreduce::openmp.

include(${CMAKE_CURRENT_LIST_DIR}/Libtorch.cmake)
keyreduce_find_torch()
if(NOT KEYREDUCE_TORCH_FOUND_AT AND NOT KEYREDUCE_TORCH_ROOT)
  find_package(Python COMPONENTS Interpreter)
  if(Python_FOUND)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
              "from importlib.util import find_spec; print(*find_spec('torch').submodule_search_locations)"
      OUTPUT_VARIABLE pythons_torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    keyreduce_find_torch("${pythons_torch}")
  endif()
endif()
if(NOT KEYREDUCE_TORCH_FOUND_AT)
  message(FATAL_ERROR "keyreduce needs libtorch 2.10 or newer, and found none. Install torch, or set "
                      "KEYREDUCE_TORCH_ROOT, which is '${KEYREDUCE_TORCH_ROOT}'.")
elseif(KEYREDUCE_TORCH_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "keyreduce needs libtorch 2.10 or newer, got ${KEYREDUCE_TORCH_VERSION}")
endif()
message(STATUS "Building against libtorch ${KEYREDUCE_TORCH_VERSION} at ${KEYREDUCE_TORCH_FOUND_AT}")

# Two OpenMP runtimes in a process spin against each other, so link the one that torch brings.
find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(keyreduce::openmp INTERFACE IMPORTED)
file(GLOB torch_gomp "${KEYREDUCE_TORCH_FOUND_AT}/lib/libgomp*")
if(torch_gomp AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(keyreduce::openmp INTERFACE -fopenmp)
  target_link_libraries(keyreduce::openmp INTERFACE ${torch_gomp})
else()
  if(torch_gomp)
    message(WARNING "This torch uses GCC's OpenMP runtime and ${CMAKE_CXX_COMPILER_ID} brings a "
                    "second one, which costs speed. Build with GCC where you can.")
  endif()
  target_link_libraries(keyreduce::openmp INTERFACE OpenMP::OpenMP_CXX)
endif()
