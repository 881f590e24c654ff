# Installs the library and its headers for find_package(keyreduce).

include(CMakePackageConfigHelpers)
set(package_folder lib/cmake/keyreduce)

# scripts/wheel builds once for each torch, and lays the installations over one another. The library
# and its CMake target then get a folder for each torch, and all other files must come out alike.
set(KEYREDUCE_WHEEL_TORCHES "" CACHE STRING "Set by scripts/wheel: the minor versions in the wheel")
mark_as_advanced(KEYREDUCE_WHEEL_TORCHES)
string(REGEX MATCH "^[0-9]+\\.[0-9]+" torch_minor "${KEYREDUCE_TORCH_VERSION}")
if(KEYREDUCE_WHEEL_TORCHES)
  set(built_against ${KEYREDUCE_WHEEL_TORCHES})
  set(subfolder /torch-${torch_minor})
  set(subfolder_at_use "/torch-\${keyreduce_torch_minor}")
  set(packages ../../..)
else()
  set(built_against ${KEYREDUCE_TORCH_VERSION})
  set(subfolder "")
  set(subfolder_at_use "")
  set(packages ../..)
endif()

# An installed wheel finds torch beside itself, wherever the wheel was built.
if(KEYREDUCE_PYTHON)
  set(origin "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  set_target_properties(keyreduce PROPERTIES INSTALL_RPATH "${origin}/${packages}/torch/lib")
  set(torch_hint "\${CMAKE_CURRENT_LIST_DIR}/../../../../torch")
else()
  set_target_properties(keyreduce PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  set(torch_hint "${KEYREDUCE_TORCH_FOUND_AT}")
endif()

install(TARGETS keyreduce EXPORT keyreduce-targets
  LIBRARY DESTINATION lib${subfolder} INCLUDES DESTINATION include)
install(DIRECTORY torch_ops/include/keyreduce DESTINATION include)
install(EXPORT keyreduce-targets NAMESPACE keyreduce:: DESTINATION ${package_folder}${subfolder})

list(JOIN built_against ", " built_against_text)
configure_file(cmake/keyreduce-config.cmake.in package/keyreduce-config.cmake @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/keyreduce-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES
  cmake/Libtorch.cmake
  ${PROJECT_BINARY_DIR}/package/keyreduce-config.cmake
  ${PROJECT_BINARY_DIR}/package/keyreduce-config-version.cmake
  DESTINATION ${package_folder})
