# The plugin for ONNX Runtime. It needs only that library's headers, and only convjit's public API.
file(GLOB provider_sources CONFIGURE_DEPENDS *.cpp)
add_library(convjit_onnxruntime MODULE ${provider_sources})
target_include_directories(convjit_onnxruntime PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(convjit_onnxruntime SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
target_compile_definitions(convjit_onnxruntime PRIVATE ORT_API_MANUAL_INIT)
target_link_libraries(convjit_onnxruntime PRIVATE convjit)
target_link_options(convjit_onnxruntime PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(convjit_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}" INSTALL_RPATH "$ORIGIN")

# The tests link it with an ONNX Runtime.
add_library(provider_example OBJECT EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/examples/provider.cpp")
target_include_directories(provider_example SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")

if(CONVJIT_INSTALL)
  install(TARGETS convjit_onnxruntime DESTINATION "${CMAKE_INSTALL_LIBDIR}" OPTIONAL)
endif()
if(CONVJIT_PYTHON)
  add_dependencies(convjit_python convjit_onnxruntime)
  install(TARGETS convjit_onnxruntime DESTINATION convjit/lib COMPONENT python EXCLUDE_FROM_ALL)
endif()
