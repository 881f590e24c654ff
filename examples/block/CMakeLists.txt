cmake_minimum_required(VERSION 3.25)
project(block LANGUAGES CXX)

if(NOT TARGET keyreduce::keyreduce)
  find_package(keyreduce REQUIRED)
endif()
add_executable(block block.cpp)
target_link_libraries(block PRIVATE keyreduce::keyreduce)
