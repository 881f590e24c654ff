cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(keyreduce VERSION ${version} LANGUAGES CXX)

option(KEYREDUCE_TESTS "Build the C++ tests" OFF)
option(KEYREDUCE_EXAMPLES "Build the C++ examples, which need vesin" OFF)
option(KEYREDUCE_PYTHON "Install the Python package around the library" OFF)
# Parsing torch's headers takes far longer than compiling our own code.
option(KEYREDUCE_UNITY "Compile several files at a time where they share large headers" ON)
option(KEYREDUCE_SANITIZE "Use ASan and UBSan, and add the fuzzers to the tests. Needs Clang" OFF)
option(KEYREDUCE_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Every target of the project is compiled with these options. -Wpsabi is off because its notes
# concern vectors that are passed between functions, and all such functions here are inlined.
add_library(keyreduce_options INTERFACE)
target_include_directories(keyreduce_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(keyreduce_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;$<$<BOOL:${KEYREDUCE_WERROR}>:-Werror>>")

# UBSan's check of dynamic types (vptr) is off, because it needs symbols that torch hides.
set(keyreduce_sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
if(KEYREDUCE_SANITIZE)
  add_compile_options(${keyreduce_sanitizers} -O1 -g1)
  add_link_options(${keyreduce_sanitizers})
endif()

include(cmake/Dependencies.cmake)
include(cmake/InstructionSets.cmake)
include(cmake/Cuda.cmake)
include(cmake/CudaKernels.cmake)

add_subdirectory(reduce)
add_subdirectory(spmm)
add_subdirectory(torch_ops)
include(cmake/Package.cmake)
if(KEYREDUCE_PYTHON)
  add_subdirectory(python)
endif()
if(KEYREDUCE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(KEYREDUCE_EXAMPLES)
  add_subdirectory(examples/block)
  add_subdirectory(examples/dynamics)
  add_subdirectory(examples/package)
endif()
