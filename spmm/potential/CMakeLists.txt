# The evaluator of frozen potentials, and the shared library keyreduce::runtime around it. Neither
# links torch. Their two dependencies come from PyPI, or from wherever CMake finds them.

find_package(Python COMPONENTS Interpreter QUIET)
if(Python_FOUND)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "from importlib.util import find_spec; print(*(spec.submodule_search_locations[0] for spec in map(find_spec, ['vesin', 'nlohmann_json']) if spec), sep=';')"
    OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(json_include nlohmann/json.hpp HINTS ${packages} PATH_SUFFIXES include NO_CACHE)
find_path(vesin_include vesin.h HINTS ${packages} PATH_SUFFIXES include NO_CACHE)
set(vesin_name ${CMAKE_SHARED_LIBRARY_PREFIX}vesin${CMAKE_SHARED_LIBRARY_SUFFIX})
if(vesin_include)
  find_library(vesin_library ${vesin_name} PATHS ${vesin_include}/../lib NO_DEFAULT_PATH NO_CACHE)
  # Versions before 0.6 lack this option.
  file(STRINGS ${vesin_include}/vesin.h vesin_is_recent REGEX n_threads)
endif()
if(NOT json_include OR NOT vesin_library OR NOT vesin_is_recent)
  message(WARNING "Frozen potentials are left out of this build. They need vesin 0.6 or 0.7 and "
                  "nlohmann-json: pip install 'vesin>=0.6.2,<0.8' nlohmann-json")
  return()
endif()

add_library(keyreduce_potential STATIC
  ../tensor_product/cpu/radial_product.cpp
  evaluator.cpp
  file.cpp
  forks.cpp
  geometry.cpp
  graph_potential.cpp
  harmonics.cpp
  model.cpp
  neighbour_list.cpp
  plan.cpp
  potential.cpp
  radial_networks.cpp
  radial_tables.cpp
  spline.cpp
  tiling.cpp)
target_include_directories(keyreduce_potential SYSTEM PUBLIC ${json_include} ${vesin_include})
target_compile_definitions(keyreduce_potential PUBLIC KEYREDUCE_VESIN_LIBRARY="${vesin_name}")
# The time goes to the loops below, so -O3 would only lengthen the build.
target_compile_options(keyreduce_potential PRIVATE $<$<CONFIG:Release>:-O2> -fno-math-errno)
target_link_libraries(keyreduce_potential PUBLIC keyreduce_spmm ${CMAKE_DL_LIBS})
keyreduce_add_per_isa(keyreduce_potential ../tensor_product/cpu/radial_loops.cpp loops.cpp)
foreach(suffix "" ${keyreduce_isas})
  string(REGEX REPLACE "_$" "" target keyreduce_potential_${suffix})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endforeach()

add_library(keyreduce_runtime SHARED python_interface.cpp)
add_library(keyreduce::runtime ALIAS keyreduce_runtime)
set_target_properties(keyreduce_runtime PROPERTIES EXPORT_NAME runtime)
target_include_directories(keyreduce_runtime PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(keyreduce_runtime PUBLIC cxx_std_20)
target_link_libraries(keyreduce_runtime PRIVATE keyreduce_potential)
if(NOT APPLE)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(keyreduce_runtime PROPERTIES LINK_DEPENDS ${exports})
  target_link_options(keyreduce_runtime PRIVATE "LINKER:--version-script=${exports}")
endif()
# The library opens the copy of vesin that lies beside it: see neighbour_list.cpp.
configure_file(${vesin_library} ${vesin_name} COPYONLY)

# A wheel takes torch's OpenMP runtime, so that a process never has two. That loads no more of torch.
if(KEYREDUCE_PYTHON)
  set_target_properties(keyreduce_runtime PROPERTIES
    INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/../../torch/lib")
endif()
install(TARGETS keyreduce_runtime EXPORT keyreduce-runtime-targets
  LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/${vesin_name} DESTINATION lib)
install(FILES NOTICES DESTINATION lib)
install(DIRECTORY include/keyreduce DESTINATION include)
install(EXPORT keyreduce-runtime-targets NAMESPACE keyreduce:: DESTINATION lib/cmake/keyreduce)
# `keyreduce lammps-plugin` compiles the pair style, since it depends on the user's LAMMPS.
install(DIRECTORY lammps DESTINATION share)
