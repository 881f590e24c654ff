# Defines keyreduce::openmp. Two OpenMP runtimes in a process spin against each other, so this links
# the one that torch brings, if there is one.

find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(keyreduce::openmp INTERFACE IMPORTED)
set(torch_gomp "")
if(KEYREDUCE_TORCH_FOUND_AT)
  file(GLOB torch_gomp "${KEYREDUCE_TORCH_FOUND_AT}/lib/libgomp*")
endif()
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
