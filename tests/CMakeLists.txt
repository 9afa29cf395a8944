# The tests spend their time in the library, so optimizing their own code only slows the build.
add_compile_options($<$<CONFIG:Release>:-Og>)
if(CONVJIT_SANITIZERS)
  add_compile_options(-O0)
endif()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp *.c)
list(FILTER test_sources EXCLUDE REGEX "/tests/(simulator|simulator/driver|cuda|fuzz|python/docs)/[^/]*$|/loader\\.c$")
add_executable(convjit_tests ${test_sources})
target_link_libraries(convjit_tests PRIVATE convjit convjit_fitting GTest::gmock)
target_compile_definitions(convjit_tests PRIVATE
  SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  BUILD_DIR="${PROJECT_BINARY_DIR}"
  COMMAND_PATH="$<TARGET_FILE:convjit_command>"
  LIBRARY_PATH="$<TARGET_FILE:convjit>")
add_dependencies(convjit_tests convjit_command)
precompile_headers(convjit_tests gmock/gmock.h)

# For tests/sanitize. Other builds have them so that the linter knows their flags.
add_executable(convjit_thread_tests host/threads_test.cpp)
target_link_libraries(convjit_thread_tests PRIVATE convjit convjit_core GTest::gmock_main)
target_compile_definitions(convjit_thread_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_executable(convjit_fuzz fuzz/targets.cpp fuzz/mutator.cpp)
target_link_libraries(convjit_fuzz PRIVATE convjit_tools)
target_link_options(convjit_fuzz PRIVATE -fsanitize=fuzzer)

if(TARGET convjit_simulated_cuda)
  add_subdirectory(cuda)
endif()
