# The install prefix is the package's folder.
file(GENERATE OUTPUT build.json CONTENT "{
  \"version\": \"${PROJECT_VERSION}\",
  \"library\": \"$<TARGET_FILE_NAME:keyreduce>\",
  \"torch\": \"${KEYREDUCE_TORCH_VERSION}\"
}
")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/build.json DESTINATION lib)
install(DIRECTORY keyreduce/ DESTINATION . PATTERN __pycache__ EXCLUDE)
