cmake_minimum_required(VERSION 3.25)
project(keyreduce_lammps LANGUAGES CXX)

if(NOT TARGET keyreduce::keyreduce)
  find_package(keyreduce REQUIRED)
endif()
# The wheel of vesin 0.7 contains its header and its library, and neither needs Python.
find_path(VESIN_INCLUDE vesin.h REQUIRED)
find_library(VESIN_LIBRARY vesin REQUIRED)
find_library(TORCH_LIBRARY torch HINTS ${KEYREDUCE_TORCH_FOUND_AT}/lib REQUIRED)
find_path(LAMMPS_INCLUDE library.h HINTS ${LAMMPS_PREFIX}/include/lammps REQUIRED)

# The plugin does not link LAMMPS. It finds those functions in the program that loads it.
add_library(keyreduce_lammps MODULE plugin.cpp potential.cpp)
set_target_properties(keyreduce_lammps PROPERTIES PREFIX "")
target_include_directories(keyreduce_lammps SYSTEM PRIVATE ${VESIN_INCLUDE} ${LAMMPS_INCLUDE})
# The code inside a package needs libtorch.so, which the plugin would otherwise never load.
target_link_libraries(keyreduce_lammps PRIVATE keyreduce::keyreduce ${VESIN_LIBRARY}
  -Wl,--push-state,--no-as-needed ${TORCH_LIBRARY} -Wl,--pop-state)
