cmake_minimum_required(VERSION 3.25)
project(keyreduce_package LANGUAGES CXX)

find_package(keyreduce REQUIRED)
find_library(TORCH_LIBRARY torch HINTS ${KEYREDUCE_TORCH_FOUND_AT}/lib REQUIRED)
find_path(LAMMPS_INCLUDE pair.h HINTS ${LAMMPS_HEADERS} NO_DEFAULT_PATH REQUIRED)

# The plugin links neither LAMMPS nor MPI. It finds their functions in the program that loads it.
add_library(keyreduce_package MODULE pair_package.cpp)
set_target_properties(keyreduce_package PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden)
# The first folder holds what this pair style shares with the one for frozen potentials.
target_include_directories(keyreduce_package SYSTEM PRIVATE
  ${keyreduce_DIR}/../../../share/lammps ${LAMMPS_INCLUDE})
# The code inside a package needs libtorch.so, which the plugin would otherwise never load. torch's
# threads outlive `plugin unload` and `clear`, so the plugin stays loaded.
target_link_libraries(keyreduce_package PRIVATE keyreduce::keyreduce ${CMAKE_DL_LIBS}
  -Wl,--push-state,--no-as-needed ${TORCH_LIBRARY} -Wl,--pop-state -Wl,-z,nodelete)
