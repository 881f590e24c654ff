# keyreduce_add_per_isa(<target> <source>...) compiles files of CPU kernels once per instruction
# set, and adds the objects to a static library. Call it once per library. reduce/cpu/dispatch.cpp
# picks an instruction set at run time.
#
# These loops are much of the build, since each loader is compiled for every size of tile. The time
# follows their number, and turning off GCC's passes hardly lowers it. reduce/cpu/isa.hpp therefore
# leaves some out. Two further savings would cost too much with AVX2: sharing the store at the end of
# a group between the loops halves the speed of some sums, and fewer tiles for integers make their
# sums up to 2.5 times as slow.

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" KEYREDUCE_X86_KERNELS)

set(keyreduce_isas baseline)
if(KEYREDUCE_X86_KERNELS)
  list(APPEND keyreduce_isas avx2 avx512)
  # Only processors without AVX2 run the x86 baseline, so it trades speed for a shorter build.
  set(keyreduce_flags_baseline -O1 -DKEYREDUCE_FEW_LOOPS)
  set(keyreduce_flags_avx2 -mavx2 -mfma -mf16c)
  set(keyreduce_flags_avx512 ${keyreduce_flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()

function(keyreduce_add_per_isa target)
  target_compile_definitions(${target} PRIVATE
    $<$<BOOL:${KEYREDUCE_X86_KERNELS}>:KEYREDUCE_X86_KERNELS>)
  foreach(isa IN LISTS keyreduce_isas)
    add_library(${target}_${isa} OBJECT ${ARGN})
    target_link_libraries(${target}_${isa} PRIVATE keyreduce_options)
    target_compile_definitions(${target}_${isa} PRIVATE
      KEYREDUCE_ISA=${isa} KEYREDUCE_ISA_NAME="${isa}")
    # The compiler may not fuse multiplications with additions (contraction), so that a column's
    # bits do not depend on which lane or loop computed it.
    # Every configuration optimises, since shared functions must be inlined: see KEYREDUCE_LOOP.
    target_compile_options(${target}_${isa} PRIVATE -ffp-contract=off -fno-math-errno
      -fopenmp-simd -O2 ${keyreduce_flags_${isa}})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${isa}>)
  endforeach()
endfunction()
