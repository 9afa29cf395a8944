file(GLOB cuda_test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(convjit_cuda_tests ${cuda_test_sources} ../templates/random_problem.cpp ../../bench/workload.cpp)
target_link_libraries(convjit_cuda_tests PRIVATE convjit convjit_tools GTest::gmock)
target_include_directories(convjit_cuda_tests SYSTEM PRIVATE "${CUDA_INCLUDE_DIR}")
target_compile_definitions(convjit_cuda_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# It finds the command and the simulator beside itself, wherever they are copied.
set_target_properties(convjit_cuda_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
add_dependencies(convjit_cuda_tests convjit_command convjit_simulated_cuda)
precompile_headers(convjit_cuda_tests gmock/gmock.h)
