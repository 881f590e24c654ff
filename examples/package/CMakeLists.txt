cmake_minimum_required(VERSION 3.25)
project(package LANGUAGES CXX)

if(NOT TARGET keyreduce::keyreduce)
  find_package(keyreduce REQUIRED)
endif()
add_executable(run_package run_package.cpp)
target_link_libraries(run_package PRIVATE keyreduce::keyreduce)
