# Installs the library and its headers for find_package(keyreduce).

include(CMakePackageConfigHelpers)
set(package_folder lib/cmake/keyreduce)

install(TARGETS keyreduce EXPORT keyreduce-targets LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY torch_ops/include/keyreduce DESTINATION include)
install(EXPORT keyreduce-targets NAMESPACE keyreduce:: DESTINATION ${package_folder})

# An installed wheel finds torch beside itself, wherever the wheel was built.
if(KEYREDUCE_PYTHON)
  set(torch_hint "\${CMAKE_CURRENT_LIST_DIR}/../../../../torch")
else()
  set(torch_hint "${KEYREDUCE_TORCH_FOUND_AT}")
endif()
string(REGEX MATCH "^[0-9]+\\.[0-9]+" torch_minor "${KEYREDUCE_TORCH_VERSION}")
configure_file(cmake/keyreduce-config.cmake.in package/keyreduce-config.cmake @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/keyreduce-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES
  cmake/Libtorch.cmake
  ${PROJECT_BINARY_DIR}/package/keyreduce-config.cmake
  ${PROJECT_BINARY_DIR}/package/keyreduce-config-version.cmake
  DESTINATION ${package_folder})
