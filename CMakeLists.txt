cmake_minimum_required(VERSION 3.20)
project(convjit VERSION 0.1.0 LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(CONVJIT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Only generated code is hot, and -O3 would double the time to build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${CONVJIT_WARNINGS_AS_ERRORS}>:-Werror>)

find_package(fmt REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(XBYAK_INCLUDE_DIR xbyak/xbyak.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# All of the library but its C API, so that the command and the tests can reach inside.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS compiler/*.cpp templates/*.cpp)
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
list(FILTER runtime_sources EXCLUDE REGEX "/api\\.cpp$")
add_library(convjit_core STATIC ${core_sources} ${runtime_sources})
target_include_directories(convjit_core PUBLIC . runtime/include)
target_include_directories(convjit_core SYSTEM PRIVATE ${XBYAK_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(convjit_core PUBLIC CONVJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(convjit_core PUBLIC fmt::fmt OpenMP::OpenMP_CXX)

add_library(convjit SHARED runtime/api.cpp)
target_include_directories(convjit PUBLIC runtime/include)
target_link_libraries(convjit PRIVATE convjit_core)
target_link_options(convjit PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map")

file(GLOB cli_sources CONFIGURE_DEPENDS runtime/cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(convjit_cli STATIC ${cli_sources})
target_link_libraries(convjit_cli PUBLIC convjit_core nlohmann_json::nlohmann_json)

add_executable(convjit_command runtime/cli/main.cpp)
set_target_properties(convjit_command PROPERTIES OUTPUT_NAME convjit)
target_link_libraries(convjit_command PRIVATE convjit_cli CLI11::CLI11)

# These are built only when named: convjit_tests and convjit_bench.
find_package(GTest QUIET)
if(TARGET GTest::gmock)
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()
