# The compiled part of the Python package. pyproject.toml installs the component `python`.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(convjit_python NOMINSIZE NB_SUPPRESS_WARNINGS ${native_sources})
target_include_directories(convjit_python PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(convjit_python SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(convjit_python PRIVATE convjit OpenMP::OpenMP_CXX)
# NVIDIA's wheels put NVRTC 13 and 12 in these folders beside the package.
set_target_properties(convjit_python PROPERTIES OUTPUT_NAME _core
  INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cuda_nvrtc/lib")
# An RPATH, unlike a RUNPATH, serves the library's needs too, and leaves the interpreter's own in force. So conda's
# Python loads the OpenMP that its PyTorch uses, whichever is imported first.
target_link_options(convjit_python PRIVATE "LINKER:--disable-new-dtags")
set_property(TARGET convjit_command APPEND PROPERTY INSTALL_RPATH
  "$ORIGIN" "$ORIGIN/../../nvidia/cu13/lib" "$ORIGIN/../../nvidia/cuda_nvrtc/lib")

set(component COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS convjit_python DESTINATION convjit ${component})
install(TARGETS convjit_command DESTINATION convjit/lib ${component})
# A wheel holds no links, so each library goes in under the name that it is loaded by.
foreach(library convjit fmt::fmt)
  get_target_property(kind ${library} TYPE)
  if(kind STREQUAL SHARED_LIBRARY)
    install(PROGRAMS $<TARGET_FILE:${library}> RENAME $<TARGET_SONAME_FILE_NAME:${library}> DESTINATION convjit/lib ${component})
  endif()
endforeach()
