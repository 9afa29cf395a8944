file(GLOB_RECURSE simulator_sources CONFIGURE_DEPENDS *.cpp)
add_library(convjit_simulated_cuda SHARED ${simulator_sources})
set_target_properties(convjit_simulated_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
target_include_directories(convjit_simulated_cuda PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(convjit_simulated_cuda SYSTEM PRIVATE "${CUDA_INCLUDE_DIR}")
# Its loops over a warp's lanes are hot. They must round as each instruction says, and fuse nothing.
target_compile_options(convjit_simulated_cuda PRIVATE -O3 -march=x86-64-v3 -ffp-contract=off -fno-math-errno)
