add_library(keyreduce SHARED
  backend.cpp
  checks.cpp
  cpu_backend.cpp
  derivatives.cpp
  engine_views.cpp
  grouping_kernels.cpp
  keyed.cpp
  mapping_tensors.cpp
  operators.cpp
  plan.cpp
  plan_format.cpp
  primitives.cpp
  reductions.cpp
  segment_kernels.cpp)
add_library(keyreduce::keyreduce ALIAS keyreduce)
target_include_directories(keyreduce PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(keyreduce PUBLIC cxx_std_20)
target_link_libraries(keyreduce PUBLIC keyreduce::torch PRIVATE keyreduce_engine)

set_target_properties(keyreduce PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY} UNITY_BUILD_BATCH_SIZE 8)

if(KEYREDUCE_PYTHON)
  set(origin "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  set_target_properties(keyreduce PROPERTIES INSTALL_RPATH "${origin}/../../torch/lib")
else()
  set_target_properties(keyreduce PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(TARGETS keyreduce LIBRARY DESTINATION lib)
install(DIRECTORY include/keyreduce DESTINATION include)
