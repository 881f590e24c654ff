add_library(keyreduce_spmm STATIC
  cpu/dispatch.cpp
  cpu/passes.cpp
  hag/hag.cpp
  hag/pair_search.cpp
  schedule.cpp
  tensor_product/cpu/contraction.cpp
  tensor_product/cpu/convolution.cpp
  tensor_product/cpu/node_range.cpp
  tensor_product/cpu/prepared_product.cpp
  tensor_product/cpu/spline_basis.cpp
  views/selection.cpp
  views/sorting.cpp)
target_link_libraries(keyreduce_spmm PUBLIC keyreduce_engine)
set_target_properties(keyreduce_spmm PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
# The evaluator of frozen potentials needs only this file, and would otherwise link all kernels.
set_source_files_properties(tensor_product/cpu/prepared_product.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
keyreduce_add_per_isa(keyreduce_spmm cpu/edge_loops.cpp cpu/kernels.cpp
  tensor_product/cpu/loops.cpp views/selection_loops.cpp)
keyreduce_add_cuda_kernels(cuda/kernels.cu tensor_product/cuda/kernels.cu)
