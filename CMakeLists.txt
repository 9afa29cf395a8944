cmake_minimum_required(VERSION 3.22)
set(parent_has_cxx "${CMAKE_CXX_COMPILER_LOADED}")
project(convjit VERSION 0.1.0 DESCRIPTION "A JIT compiler for convolution and pooling" LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
endif()
if(NOT DEFINED BUILD_SHARED_LIBS)
  set(BUILD_SHARED_LIBS ON)
endif()
option(CONVJIT_INSTALL "Add the rules that install convjit" ${PROJECT_IS_TOP_LEVEL})
option(CONVJIT_PYTHON "Build the extension of the Python package" OFF)
option(CONVJIT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Only generated code is hot, and -O3 would double the time to build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
# A host that fused by itself would rate schedules otherwise, and so generate other bytes.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers
  $<$<BOOL:${CONVJIT_WARNINGS_AS_ERRORS}>:-Werror>)

if(CONVJIT_SANITIZERS)
  include(tests/sanitizers.cmake)
endif()

include(runtime/cmake/dependencies.cmake)
include(runtime/cmake/convjit_add_library.cmake)

# All of the library but its C API, so that the command and the tests can reach inside.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS compiler/*.cpp templates/*.cpp)
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/host/*.cpp runtime/cuda/*.cpp runtime/memory/*.cpp
  runtime/options/*.cpp runtime/records/*.cpp runtime/onnx/*.cpp runtime/jit/*.cpp)
file(GLOB api_sources CONFIGURE_DEPENDS runtime/api/*.cpp)
set(core_libraries ${fmt_library} OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
add_library(convjit_core STATIC ${core_sources} ${runtime_sources} ${fmt_sources})
target_include_directories(convjit_core PUBLIC . runtime/include)
target_compile_definitions(convjit_core PUBLIC CONVJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(convjit_core PUBLIC ${core_libraries})
# Each file keeps its own clones of inline functions, which the linker can drop only as sections.
target_compile_options(convjit_core PRIVATE -ffunction-sections -fdata-sections)
# A compile spends its time in these few, and so does a call. For the rest, size matters more than speed.
target_compile_options(convjit_core PRIVATE $<$<CONFIG:Release>:-Os>)
file(GLOB hot_sources compiler/ir/*.cpp compiler/passes/*.cpp compiler/x86/*.cpp templates/plan/*.cpp
  templates/problem/layout.cpp runtime/jit/kernel.cpp runtime/jit/checks.cpp runtime/jit/sequence.cpp)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)
# cj_tune starts the command that was installed with the library.
include(GNUInstallDirs)
file(RELATIVE_PATH command_from_library "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_BINDIR}/convjit")
set_property(SOURCE runtime/jit/tuning.cpp PROPERTY COMPILE_DEFINITIONS CONVJIT_COMMAND_FROM_LIBRARY="${command_from_library}")

add_library(convjit ${api_sources} $<TARGET_OBJECTS:convjit_core>)
add_library(convjit::convjit ALIAS convjit)
set_target_properties(convjit PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(convjit PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>" PRIVATE .)
target_compile_definitions(convjit PRIVATE CONVJIT_VERSION="${PROJECT_VERSION}")
if(PROJECT_IS_TOP_LEVEL OR parent_has_cxx)  # CMake cannot ask it of a parent that has only C
  target_compile_features(convjit PUBLIC cxx_std_20)
else()
  target_compile_features(convjit INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
endif()
target_link_libraries(convjit PRIVATE ${core_libraries})
target_link_options(convjit PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/api/exports.map" LINKER:--gc-sections)
# It stays loaded, since OpenMP's threads and the destructors of other threads outlive a dlclose.
if(BUILD_SHARED_LIBS)
  target_link_options(convjit PRIVATE "LINKER:-z,nodelete")
else()
  target_link_options(convjit INTERFACE "LINKER:-z,nodelete")
endif()

file(GLOB_RECURSE tool_sources CONFIGURE_DEPENDS runtime/tools/*.cpp)
list(FILTER tool_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(convjit_tools STATIC ${tool_sources})
target_link_libraries(convjit_tools PUBLIC convjit_core)

# Reading these again for each file would take a third of the build's time.
function(precompile_headers target)
  set(headers algorithm cmath filesystem functional map memory optional set span string variant vector fmt/ranges.h ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()
if(PROJECT_IS_TOP_LEVEL)
  precompile_headers(convjit_core)
  precompile_headers(convjit_tools)
endif()

add_executable(convjit_command runtime/tools/cli/main.cpp)
add_executable(convjit::command ALIAS convjit_command)
set_target_properties(convjit_command PROPERTIES OUTPUT_NAME convjit EXPORT_NAME command)
target_link_libraries(convjit_command PRIVATE convjit_tools)

if(CONVJIT_INSTALL)
  include(runtime/cmake/install.cmake)
endif()
if(CONVJIT_PYTHON)
  add_subdirectory(runtime/bindings/python)
endif()
if(ONNXRUNTIME_INCLUDE_DIR AND BUILD_SHARED_LIBS)
  add_subdirectory(runtime/bindings/onnxruntime)
endif()
if(NOT PROJECT_IS_TOP_LEVEL OR SKBUILD)
  set_target_properties(convjit_tools convjit_command PROPERTIES EXCLUDE_FROM_ALL $<NOT:$<BOOL:${CONVJIT_INSTALL}>>)
  return()
endif()

# The library needs no CUDA toolkit. The simulated driver of the tests takes its declarations from one.
find_path(CUDA_INCLUDE_DIR cudaTypedefs.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_INCLUDE_DIR AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_subdirectory(tests/simulator)
endif()

# These are built only when named: the examples, convjit_fit, convjit_tests and convjit_bench.
add_subdirectory(examples EXCLUDE_FROM_ALL)
add_subdirectory(examples/aot EXCLUDE_FROM_ALL)
add_subdirectory(bench/fit EXCLUDE_FROM_ALL)
find_package(GTest QUIET)
if(TARGET GTest::gmock)
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()
find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()
