cmake_minimum_required(VERSION 3.25)
project(dynamics LANGUAGES CXX)

if(NOT TARGET keyreduce::keyreduce)
  find_package(keyreduce REQUIRED)
endif()
# The wheel of vesin 0.7 contains its header and its library, and neither needs Python.
find_path(VESIN_INCLUDE vesin.h REQUIRED)
find_library(VESIN_LIBRARY vesin REQUIRED)

add_executable(dynamics comment_line.cpp dynamics.cpp model.cpp model_file.cpp xyz.cpp)
target_include_directories(dynamics SYSTEM PRIVATE ${VESIN_INCLUDE})
# This program calls nothing of keyreduce. Linking it registers the operators that the model names.
target_link_libraries(dynamics PRIVATE keyreduce::keyreduce ${VESIN_LIBRARY})

# The code inside a package needs libtorch.so, which this program would otherwise never load.
find_library(TORCH_LIBRARY torch HINTS ${KEYREDUCE_TORCH_FOUND_AT}/lib REQUIRED)
target_link_libraries(dynamics PRIVATE
  -Wl,--push-state,--no-as-needed ${TORCH_LIBRARY} -Wl,--pop-state)
