add_library(keyreduce_engine STATIC
  cpu/dispatch.cpp
  cpu/folds/folds.cpp
  cpu/grouping/grouping.cpp
  cpu/grouping/order.cpp
  cpu/segment/long_groups.cpp
  cpu/memory.cpp
  cpu/memory_limits.cpp
  cpu/parallel.cpp
  cpu/routes.cpp
  cpu/scatter/scatter.cpp
  cpu/schedule.cpp
  cpu/validation.cpp
  cpu/scatter/winners.cpp)
target_link_libraries(keyreduce_engine PUBLIC keyreduce_options PRIVATE keyreduce::openmp)
set_target_properties(keyreduce_engine PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
# GCC warns of a lambda that captures a private type, unless it stands in the main file.
set_source_files_properties(cpu/grouping/grouping.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
keyreduce_add_per_isa(keyreduce_engine cpu/folds/fold_kernels.cpp cpu/grouping/order_loop.cpp
  cpu/segment/kernels.cpp cpu/segment/long_groups_loop.cpp cpu/scatter/scatter_loops.cpp)
# In one batch, those files parse the intrinsics and instantiate the vector types only once.
foreach(isa IN LISTS keyreduce_isas)
  set_target_properties(keyreduce_engine_${isa} PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY})
endforeach()

if(KEYREDUCE_WITH_CUDA)
  add_library(keyreduce_cuda STATIC)
  target_link_libraries(keyreduce_cuda PUBLIC keyreduce_options)
  # Without contraction, a message has the same bits in every kernel that recomputes it.
  target_compile_options(keyreduce_cuda PRIVATE --fmad=false -UNDEBUG --threads=0
    -Xptxas=--warn-on-spills "$<$<BOOL:${KEYREDUCE_WERROR}>:-Werror=all-warnings;-Xptxas=-Werror>")
else()
  add_custom_target(keyreduce_cuda
    COMMAND ${CMAKE_COMMAND} -E echo "Skipped: this build has no CUDA back end to compile")
endif()
keyreduce_add_cuda_kernels(cuda/folds.cu cuda/grouping.cu cuda/kernels.cu cuda/validation.cu)
