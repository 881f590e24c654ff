add_library(keyreduce_engine STATIC
  cpu/dispatch.cpp
  cpu/grouping.cpp
  cpu/memory.cpp
  cpu/parallel.cpp
  cpu/schedule.cpp
  cpu/validation.cpp)
target_link_libraries(keyreduce_engine PUBLIC keyreduce_options PRIVATE keyreduce::openmp)
target_compile_definitions(keyreduce_engine PRIVATE
  $<$<BOOL:${KEYREDUCE_X86_KERNELS}>:KEYREDUCE_X86_KERNELS>)
keyreduce_add_per_isa(keyreduce_engine cpu/kernels.cpp)
