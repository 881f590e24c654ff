cmake_minimum_required(VERSION 3.25)
project(relax LANGUAGES CXX)

if(NOT TARGET keyreduce::runtime)
  find_package(keyreduce REQUIRED COMPONENTS runtime)
endif()
add_executable(relax relax.cpp)
target_link_libraries(relax PRIVATE keyreduce::runtime)
