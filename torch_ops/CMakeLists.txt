# Everything but the choice of devices, so that the tests can link it to emulated ones.
add_library(keyreduce_ops OBJECT
  autograd_node.cpp
  backend.cpp
  block.cpp
  block_operators.cpp
  block_text.cpp
  build_info.cpp
  checks.cpp
  cpu_backend.cpp
  derivatives.cpp
  edge_batching.cpp
  edge_derivatives.cpp
  edge_kernel.cpp
  edge_product.cpp
  engine_views.cpp
  graph.cpp
  graph_operators.cpp
  graph_schedule.cpp
  grouping_kernels.cpp
  hag.cpp
  hag_derivatives.cpp
  hag_format.cpp
  hag_kernel.cpp
  keyed.cpp
  mapping_tensors.cpp
  message_passing.cpp
  operators.cpp
  plan.cpp
  plan_format.cpp
  primitives.cpp
  reduction_table.cpp
  reductions.cpp
  segment_kernels.cpp
  sparse_graph.cpp
  stream_order.cpp
  tracing.cpp)
target_include_directories(keyreduce_ops PUBLIC include)
target_compile_definitions(keyreduce_ops PRIVATE KEYREDUCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(keyreduce_ops PUBLIC keyreduce::torch keyreduce_spmm)

add_library(keyreduce_cuda_backend OBJECT EXCLUDE_FROM_ALL cuda_backend.cpp device_grouping.cpp)
target_link_libraries(keyreduce_cuda_backend PRIVATE keyreduce::torch keyreduce_options)

set_target_properties(keyreduce_ops keyreduce_cuda_backend PROPERTIES
  UNITY_BUILD ${KEYREDUCE_UNITY} UNITY_BUILD_BATCH_SIZE 9)

add_library(keyreduce SHARED devices.cpp)
add_library(keyreduce::keyreduce ALIAS keyreduce)
target_include_directories(keyreduce PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(keyreduce PUBLIC cxx_std_20)
target_link_libraries(keyreduce PUBLIC keyreduce::torch PRIVATE keyreduce_ops)
if(NOT APPLE)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(keyreduce PROPERTIES LINK_DEPENDS ${exports})
  # An engine that only loads models calls nothing of ours, and the linker would drop the library.
  target_link_options(keyreduce PRIVATE "LINKER:--version-script=${exports}" INTERFACE
    "SHELL:-Wl,--push-state,--no-as-needed \"$<TARGET_FILE:keyreduce::keyreduce>\" -Wl,--pop-state")
endif()
if(KEYREDUCE_WITH_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(keyreduce PRIVATE KEYREDUCE_CUDA_ARCHITECTURES="${architectures}")
  target_include_directories(keyreduce SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(keyreduce PRIVATE keyreduce_cuda_backend keyreduce_cuda ${KEYREDUCE_C10_CUDA})
endif()

if(KEYREDUCE_PYTHON)
  set(origin "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  set_target_properties(keyreduce PROPERTIES INSTALL_RPATH "${origin}/../../torch/lib")
else()
  set_target_properties(keyreduce PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
