# Finds or downloads what the build needs, and names all that is missing at once. LLVM and CUDA are not needed to build.
include("${CMAKE_CURRENT_LIST_DIR}/download.cmake")
set(CONVJIT_DOWNLOAD missing CACHE STRING "Which libraries to download: missing, all or none")
if(NOT CONVJIT_DOWNLOAD MATCHES "^(missing|all|none)$")
  message(FATAL_ERROR "CONVJIT_DOWNLOAD must be missing, all or none, and not '${CONVJIT_DOWNLOAD}'")
endif()

if(NOT CONVJIT_DOWNLOAD STREQUAL "all")
  find_package(fmt 9 QUIET)
  find_path(XBYAK_INCLUDE_DIR xbyak/xbyak.h)
  find_path(XXHASH_INCLUDE_DIR xxhash.h)
  find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
  find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp)
  find_path(JSON_INCLUDE_DIR nlohmann/json.hpp)
  find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h HINTS ENV ONNXRUNTIME_HOME
    PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime onnxruntime/core/session)
endif()

set(missing "")
macro(convjit_needs folder name header debian_package source hash)
  if(NOT ${folder} AND NOT CONVJIT_DOWNLOAD STREQUAL "none")
    convjit_download(${folder} ${name} ${header} ${hash} pool/main/${source} "${CONVJIT_DEBIAN_MIRRORS}")
  endif()
  if(${folder})
    include_directories(SYSTEM "${${folder}}")
  else()
    string(APPEND missing " ${debian_package}")
  endif()
endmacro()

# The versions are those of Debian 13.
set(fmt_library "")
set(fmt_sources "")
if(fmt_FOUND AND NOT CONVJIT_DOWNLOAD STREQUAL "all")
  set(fmt_library fmt::fmt)
else()
  convjit_needs(fmt_headers fmt fmt/format.h libfmt-dev f/fmtlib/fmtlib_10.1.1+ds1.orig.tar.gz
    7000f214d2628f04174822f8048c573f1608194408d7931121595a03f1c18a17)
  set(fmt_sources "${fmt_headers}/../src/format.cc")
endif()
convjit_needs(XBYAK_INCLUDE_DIR xbyak xbyak/xbyak.h libxbyak-dev x/xbyak/xbyak_7.24.2.orig.tar.gz
  0e051735f9c51d3f90b6adda21bed79b2c52f0d753980ef0e594dba73b9c4e3e)
convjit_needs(XXHASH_INCLUDE_DIR xxhash xxhash.h libxxhash-dev x/xxhash/xxhash_0.8.3.orig.tar.gz
  aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
convjit_needs(PROTOZERO_INCLUDE_DIR protozero protozero/pbf_reader.hpp libprotozero-dev p/protozero/protozero_1.8.1.orig.tar.gz
  6c7a896f1dc08435e8cd4f3780ff688cd0bfce6890599b755f6f3cb36398dc25)
convjit_needs(CLI11_INCLUDE_DIR cli11 CLI/CLI.hpp libcli11-dev c/cli11/cli11_2.4.1+ds.orig.tar.xz
  0b8fbf2398875f15f30a675c7f412123a2aaa38df2863e991de72004fd5f1292)
convjit_needs(JSON_INCLUDE_DIR nlohmann-json nlohmann/json.hpp nlohmann-json3-dev n/nlohmann-json3/nlohmann-json3_3.11.3.orig.tar.gz
  0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)

find_package(OpenMP QUIET COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)  # g++ always has it
  string(APPEND missing " libomp-dev")
endif()
if(missing)
  message(FATAL_ERROR "Libraries that convjit needs are missing. Add their prefix to CMAKE_PREFIX_PATH, or install them. "
    "On Debian and Ubuntu:\n  apt install${missing}")
endif()

# The provider is optional, but a Python package is expected to have it.
if(NOT ONNXRUNTIME_INCLUDE_DIR AND (CONVJIT_DOWNLOAD STREQUAL "all" OR (CONVJIT_PYTHON AND CONVJIT_DOWNLOAD STREQUAL "missing")))
  convjit_download(ONNXRUNTIME_INCLUDE_DIR onnxruntime onnxruntime_ep_c_api.h
    b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c
    linux-64/onnxruntime-cpp-1.24.2-hc421db2_0_cpu.conda "${CONVJIT_CONDA_MIRRORS}")
  if(NOT ONNXRUNTIME_INCLUDE_DIR AND CONVJIT_DOWNLOAD STREQUAL "all")
    message(FATAL_ERROR "ONNX Runtime's headers are missing. Set ONNXRUNTIME_INCLUDE_DIR to their folder.")
  endif()
endif()
