file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp *.c)
list(FILTER test_sources EXCLUDE REGEX "/tests/(simulator|cuda)/[^/]*$")
add_executable(convjit_tests ${test_sources})
target_link_libraries(convjit_tests PRIVATE convjit convjit_cli GTest::gmock)
target_compile_definitions(convjit_tests PRIVATE
  SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  BUILD_DIR="${PROJECT_BINARY_DIR}"
  COMMAND_PATH="$<TARGET_FILE:convjit_command>"
  LIBRARY_PATH="$<TARGET_FILE:convjit>")
add_dependencies(convjit_tests convjit_command)

if(TARGET convjit_simulated_cuda)
  add_subdirectory(cuda)
endif()
