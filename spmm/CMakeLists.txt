add_library(keyreduce_spmm STATIC cpu/dispatch.cpp cpu/passes.cpp hag.cpp pair_search.cpp schedule.cpp)
target_link_libraries(keyreduce_spmm PUBLIC keyreduce_engine)
keyreduce_add_per_isa(keyreduce_spmm cpu/kernels.cpp)
keyreduce_add_cuda_kernels(cuda/kernels.cu)
