# The compiled part of the Python package. pyproject.toml installs the component `python`.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(convjit_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${native_sources})
target_include_directories(convjit_python PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(convjit_python PRIVATE convjit OpenMP::OpenMP_CXX)
set_target_properties(convjit_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH "$ORIGIN/lib")
# NVIDIA's wheels put NVRTC 13 and 12 in these folders beside the package.
set_property(TARGET convjit convjit_command APPEND PROPERTY INSTALL_RPATH
  "$ORIGIN" "$ORIGIN/../../nvidia/cu13/lib" "$ORIGIN/../../nvidia/cuda_nvrtc/lib")
# An RPATH, unlike a RUNPATH, leaves the interpreter's own in force, and so finds a conda environment's libraries.
set_property(TARGET convjit convjit_python APPEND PROPERTY LINK_OPTIONS "LINKER:--disable-new-dtags")

# A wheel holds no links, so each library goes in under the name that it is loaded by.
set(component COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS convjit_python DESTINATION convjit ${component})
install(TARGETS convjit_command DESTINATION convjit/lib ${component})
if(BUILD_SHARED_LIBS)
  set_target_properties(convjit PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
  install(TARGETS convjit LIBRARY DESTINATION convjit/lib ${component} NAMELINK_SKIP)
endif()
if(fmt_library)
  get_target_property(kind ${fmt_library} TYPE)
  if(kind STREQUAL SHARED_LIBRARY)
    install(PROGRAMS $<TARGET_FILE:${fmt_library}> RENAME $<TARGET_SONAME_FILE_NAME:${fmt_library}> DESTINATION convjit/lib ${component})
  endif()
endif()
# It keeps its usual name, so that PyTorch shares it. auditwheel would give it another.
if(CONVJIT_WHEEL_OPENMP)
  install(PROGRAMS "${CONVJIT_WHEEL_OPENMP}" DESTINATION convjit/lib ${component})
endif()
install(DIRECTORY "${PROJECT_BINARY_DIR}/licenses" DESTINATION convjit OPTIONAL ${component})
