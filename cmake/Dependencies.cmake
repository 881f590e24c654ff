# Finds the libtorch to build against, and defines keyreduce::torch.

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
