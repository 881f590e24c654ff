# This target holds everything except backend/devices.cpp, so that the tests can link it to emulated
# devices instead. A folder may include only the folders that are listed before it.
add_library(keyreduce_ops OBJECT
  common/autograd_node.cpp
  common/checks.cpp
  common/mapping_tensors.cpp
  common/program_input.cpp
  common/tracing.cpp
  backend/backend.cpp
  backend/build_info.cpp
  backend/cpu_backend.cpp
  backend/eager.cpp
  backend/host.cpp
  backend/kernel_inputs.cpp
  backend/memory_checks.cpp
  backend/stream_order.cpp
  segment/derivatives.cpp
  segment/fold_kernels.cpp
  segment/grouping_kernels.cpp
  segment/primitives.cpp
  segment/product_derivative.cpp
  segment/reduction_table.cpp
  segment/scatter.cpp
  segment/scatter_kernels.cpp
  segment/segment_kernels.cpp
  segment/softmax.cpp
  graph/graph.cpp
  graph/on_host.cpp
  graph/operators.cpp
  graph/schedule.cpp
  graph/sparse_graph.cpp
  graph/traversal.cpp
  edge_product/arguments.cpp
  edge_product/batching.cpp
  edge_product/derivatives.cpp
  edge_product/edge_product.cpp
  edge_product/kernel.cpp
  keyed/block.cpp
  keyed/block_operators.cpp
  keyed/block_text.cpp
  keyed/keyed.cpp
  keyed/operators.cpp
  keyed/plan.cpp
  keyed/plan_format.cpp
  keyed/reductions.cpp
  keyed/scatter_operators.cpp
  keyed/stored_schemas.cpp
  keyed/tracing.cpp
  keyed/winners.cpp
  message_passing/edge_softmax.cpp
  message_passing/features.cpp
  message_passing/gsddmm.cpp
  message_passing/gspmm.cpp
  message_passing/operators.cpp
  message_passing/rspmm.cpp
  hag/derivatives.cpp
  hag/format.cpp
  hag/hag.cpp
  hag/kernel.cpp
  equivariant/batching.cpp
  equivariant/contraction.cpp
  equivariant/contraction_derivatives.cpp
  equivariant/convolution.cpp
  equivariant/convolution_derivatives.cpp
  equivariant/convolution_kernel.cpp
  equivariant/operators.cpp
  equivariant/polynomial_format.cpp
  equivariant/product_format.cpp
  equivariant/radial_table.cpp
  equivariant/stored_parts.cpp)
target_include_directories(keyreduce_ops PUBLIC include)
target_compile_definitions(keyreduce_ops PRIVATE KEYREDUCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(keyreduce_ops PUBLIC keyreduce::torch keyreduce_spmm)

# The library holds its own copy of the evaluator, since engines such as metatomic copy it alone.
if(TARGET keyreduce_potential)
  target_sources(keyreduce_ops PRIVATE potential/loaded.cpp potential/operator.cpp)
  target_link_libraries(keyreduce_ops PUBLIC $<LINK_ONLY:keyreduce_potential>)
endif()

add_library(keyreduce_cuda_backend OBJECT EXCLUDE_FROM_ALL
  backend/cuda_backend.cpp backend/device_grouping.cpp)
target_link_libraries(keyreduce_cuda_backend PRIVATE keyreduce::torch keyreduce_options)

# Each batch parses torch's headers once, which takes as long as compiling a dozen files. With two
# batches, neither takes longer than the longest file of kernels. Files in a batch share their
# anonymous namespaces, so private names must differ between files.
set_target_properties(keyreduce_ops keyreduce_cuda_backend PROPERTIES UNITY_BUILD ${KEYREDUCE_UNITY})
set_target_properties(keyreduce_ops PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources keyreduce_ops SOURCES)
foreach(source IN LISTS sources)
  if(source MATCHES "^(common|backend|segment|equivariant)/")
    set(batch segment)
  else()
    set(batch graph)
  endif()
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${batch})
endforeach()

# These files check arguments and call torch, and leave the loops over rows to the engines. -O3
# would only lengthen the build. Without the definition, several of torch's headers include all of
# its operators, which doubles the text to parse. A file includes those that it calls, from ATen/ops/.
foreach(target keyreduce_ops keyreduce_cuda_backend)
  target_compile_definitions(${target} PRIVATE AT_PER_OPERATOR_HEADERS)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
endforeach()

add_library(keyreduce SHARED backend/devices.cpp)
add_library(keyreduce::keyreduce ALIAS keyreduce)
target_include_directories(keyreduce PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(keyreduce PUBLIC cxx_std_20)
target_link_libraries(keyreduce PUBLIC keyreduce::torch PRIVATE keyreduce_ops)
if(NOT APPLE)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(keyreduce PROPERTIES LINK_DEPENDS ${exports})
  # keyreduce::Potential belongs to keyreduce::runtime, which a program may link as well.
  target_link_options(keyreduce PRIVATE "LINKER:--exclude-libs=libkeyreduce_potential.a")
  # A program that only loads saved models calls none of the library's functions. Without
  # --no-as-needed, the linker would drop the library, and its operators would not be registered.
  target_link_options(keyreduce PRIVATE "LINKER:--version-script=${exports}" INTERFACE
    "SHELL:-Wl,--push-state,--no-as-needed \"$<TARGET_FILE:keyreduce::keyreduce>\" -Wl,--pop-state")
endif()
if(KEYREDUCE_WITH_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(keyreduce PRIVATE KEYREDUCE_CUDA_ARCHITECTURES="${architectures}")
  target_include_directories(keyreduce SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(keyreduce PRIVATE keyreduce_cuda_backend keyreduce_cuda ${KEYREDUCE_C10_CUDA})
endif()
