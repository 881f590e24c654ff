# Defines Catch2::Catch2: an installed Catch2, or else the header that scripts/get-catch2 left.

find_package(Catch2 CONFIG QUIET)
if(NOT TARGET Catch2::Catch2)
  find_path(KEYREDUCE_CATCH2_INCLUDE catch2/catch.hpp PATHS ${PROJECT_SOURCE_DIR}/build/catch2)
  if(NOT KEYREDUCE_CATCH2_INCLUDE)
    message(FATAL_ERROR "The C++ tests need Catch2. Install it, or run scripts/get-catch2.")
  endif()
  add_library(Catch2::Catch2 INTERFACE IMPORTED)
  target_include_directories(Catch2::Catch2 INTERFACE ${KEYREDUCE_CATCH2_INCLUDE})
endif()
