file(GLOB bench_sources CONFIGURE_DEPENDS *.cpp)
add_executable(convjit_bench ${bench_sources})
target_link_libraries(convjit_bench PRIVATE convjit convjit_tools benchmark::benchmark)
target_compile_definitions(convjit_bench PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
precompile_headers(convjit_bench benchmark/benchmark.h)

find_package(dnnl 3 CONFIG QUIET)
if(dnnl_FOUND)
  target_link_libraries(convjit_bench PRIVATE DNNL::dnnl)
  # conda-forge's build needs the newer libstdc++ that lies beside it.
  target_link_directories(convjit_bench PRIVATE "${dnnl_DIR}/../..")
  target_compile_definitions(convjit_bench PRIVATE CONVJIT_HAS_ONEDNN)
endif()

if(TARGET convjit_simulated_cuda)
  add_subdirectory(cuda)
endif()
