# The install prefix is the package's folder. build.json names the library for each torch, at the
# places that cmake/Package.cmake chose.
set(libraries "")
foreach(torch IN LISTS built_against)
  set(folder "")
  if(KEYREDUCE_WHEEL_TORCHES)
    set(folder torch-${torch}/)
  endif()
  list(APPEND libraries "\"${torch}\": \"${folder}$<TARGET_FILE_NAME:keyreduce>\"")
endforeach()
list(JOIN libraries ", " libraries)
file(GENERATE OUTPUT build.json CONTENT "{
  \"version\": \"${PROJECT_VERSION}\",
  \"libraries\": {${libraries}}
}
")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/build.json DESTINATION lib)
install(DIRECTORY keyreduce/ DESTINATION . PATTERN __pycache__ EXCLUDE)
# The package without torch lies beside that folder.
install(DIRECTORY keyreduce_runtime DESTINATION .. PATTERN __pycache__ EXCLUDE)
# So does NequIP's extension, which must not import keyreduce.
install(FILES keyreduce_nequip.py DESTINATION ..)
