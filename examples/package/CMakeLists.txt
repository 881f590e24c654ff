cmake_minimum_required(VERSION 3.25)
project(package LANGUAGES CXX)

if(NOT TARGET keyreduce::keyreduce)
  find_package(keyreduce REQUIRED)
endif()
add_executable(run_package run_package.cpp)
target_link_libraries(run_package PRIVATE keyreduce::keyreduce)

# The code inside a package needs libtorch.so, which this program would otherwise never load.
find_library(TORCH_LIBRARY torch HINTS ${KEYREDUCE_TORCH_FOUND_AT}/lib REQUIRED)
target_link_libraries(run_package PRIVATE
  -Wl,--push-state,--no-as-needed ${TORCH_LIBRARY} -Wl,--pop-state)
