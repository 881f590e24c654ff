# Finds libtorch, and defines KEYREDUCE_TORCH_VERSION, keyreduce::torch and keyreduce::openmp.
#
# torch's own package config is not used: with a CUDA wheel it demands a toolkit, and it overwrites
# CMAKE_CUDA_ARCHITECTURES.

set(KEYREDUCE_TORCH_ROOT "" CACHE PATH
  "The folder with libtorch's include/ and lib/. By default: CMAKE_PREFIX_PATH, else Python's torch")

set(torch_root "${KEYREDUCE_TORCH_ROOT}")
if(NOT torch_root)
  foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
    # torch.utils.cmake_prefix_path lies two folders below the root.
    foreach(candidate "${prefix}" "${prefix}/../..")
      if(NOT torch_root AND EXISTS "${candidate}/include/torch/library.h")
        get_filename_component(torch_root "${candidate}" ABSOLUTE)
      endif()
    endforeach()
  endforeach()
endif()
if(NOT torch_root)
  find_package(Python COMPONENTS Interpreter)
  if(Python_FOUND)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
              "from importlib.util import find_spec; print(*find_spec('torch').submodule_search_locations)"
      OUTPUT_VARIABLE torch_root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
endif()

set(torch_version_header "${torch_root}/include/torch/headeronly/version.h")
if(NOT EXISTS "${torch_version_header}")
  message(FATAL_ERROR "keyreduce needs libtorch 2.10 or newer, and found none at '${torch_root}'. "
                      "Install torch, or set KEYREDUCE_TORCH_ROOT.")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${torch_version_header}")
file(STRINGS "${torch_version_header}" torch_version_lines
  REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" torch_version_parts "${torch_version_lines}")
list(JOIN torch_version_parts "." KEYREDUCE_TORCH_VERSION)
if(KEYREDUCE_TORCH_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "keyreduce needs libtorch 2.10 or newer, got ${KEYREDUCE_TORCH_VERSION}")
endif()
message(STATUS "Building against libtorch ${KEYREDUCE_TORCH_VERSION} at ${torch_root}")

# conda keeps the libraries in the environment's lib/, four folders above the package.
function(keyreduce_torch_library result name)
  find_library(found ${name} PATHS "${torch_root}/lib" "${torch_root}/../../.."
    NO_DEFAULT_PATH NO_CACHE ${ARGN})
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

keyreduce_torch_library(torch_cpu_library torch_cpu REQUIRED)
keyreduce_torch_library(c10_library c10 REQUIRED)
add_library(keyreduce::torch INTERFACE IMPORTED)
target_include_directories(keyreduce::torch INTERFACE
  "${torch_root}/include" "${torch_root}/include/torch/csrc/api/include")
target_link_libraries(keyreduce::torch INTERFACE "${torch_cpu_library}" "${c10_library}")

# Two OpenMP runtimes in a process spin against each other, so link the one that torch brings.
find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(keyreduce::openmp INTERFACE IMPORTED)
file(GLOB torch_gomp "${torch_root}/lib/libgomp*")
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
