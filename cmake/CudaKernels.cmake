# keyreduce_add_cuda_kernels(<source>...) adds CUDA sources to the target keyreduce_cuda, if this
# build has CUDA. Every build also lists them in the global property KEYREDUCE_CUDA_KERNELS, from
# which tests/emulation compiles them as C++.

function(keyreduce_add_cuda_kernels)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE sources)
  set_property(GLOBAL APPEND PROPERTY KEYREDUCE_CUDA_KERNELS ${sources})
  if(KEYREDUCE_WITH_CUDA)
    target_sources(keyreduce_cuda PRIVATE ${sources})
  endif()
endfunction()
