# keyreduce_find_torch(<hints>...) defines keyreduce::torch, KEYREDUCE_TORCH_VERSION and
# KEYREDUCE_TORCH_FOUND_AT, or leaves them alone if it finds no libtorch. The installed package
# config uses it too.
#
# torch's own package config is not used: with a CUDA wheel it demands a toolkit, and it overwrites
# CMAKE_CUDA_ARCHITECTURES.

set(KEYREDUCE_TORCH_ROOT "" CACHE PATH
  "The folder with libtorch's include/ and lib/. By default: CMAKE_PREFIX_PATH, else Python's torch")

function(keyreduce_torch_library result name)
  find_library(keyreduce_found ${name} PATHS "${KEYREDUCE_TORCH_FOUND_AT}/lib"
    NO_DEFAULT_PATH NO_CACHE ${ARGN})
  set(${result} "${keyreduce_found}" PARENT_SCOPE)
endfunction()

function(keyreduce_find_torch)
  set(candidates "${KEYREDUCE_TORCH_ROOT}")
  if(NOT candidates)
    # A project that has found Torch by itself must not get a second one.
    set(candidates ${TORCH_INSTALL_PREFIX})
    foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
      # torch.utils.cmake_prefix_path lies two folders below the root.
      list(APPEND candidates "${prefix}" "${prefix}/../..")
    endforeach()
    list(APPEND candidates ${ARGN})
  endif()
  unset(root)
  foreach(candidate IN LISTS candidates)
    # conda keeps the headers and libraries in the environment, four folders above the package.
    if(EXISTS "${candidate}/version.py" AND NOT EXISTS "${candidate}/include/torch/library.h")
      get_filename_component(candidate "${candidate}/../../../.." ABSOLUTE)
    endif()
    if(NOT root AND EXISTS "${candidate}/include/torch/library.h")
      get_filename_component(root "${candidate}" ABSOLUTE)
    endif()
  endforeach()
  if(NOT root)
    return()
  endif()

  set(header "${root}/include/torch/headeronly/version.h")
  if(NOT EXISTS "${header}")
    set(header "${root}/include/torch/csrc/api/include/torch/version.h")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
  file(STRINGS "${header}" lines REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
  string(REGEX MATCHALL "[0-9]+" parts "${lines}")
  list(JOIN parts "." KEYREDUCE_TORCH_VERSION)
  set(KEYREDUCE_TORCH_FOUND_AT "${root}")

  if(NOT TARGET keyreduce::torch)
    keyreduce_torch_library(torch_cpu torch_cpu REQUIRED)
    keyreduce_torch_library(c10 c10 REQUIRED)
    add_library(keyreduce::torch INTERFACE IMPORTED GLOBAL)
    target_include_directories(keyreduce::torch INTERFACE
      "${root}/include" "${root}/include/torch/csrc/api/include")
    target_link_libraries(keyreduce::torch INTERFACE "${torch_cpu}" "${c10}")
  endif()
  set(KEYREDUCE_TORCH_VERSION "${KEYREDUCE_TORCH_VERSION}" PARENT_SCOPE)
  set(KEYREDUCE_TORCH_FOUND_AT "${root}" PARENT_SCOPE)
endfunction()
