# A package that works wherever it is moved, and CPack's .deb and tarball of it.
include(CMakePackageConfigHelpers)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/convjit")
install(TARGETS convjit convjit_command EXPORT convjitTargets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY runtime/include/convjit TYPE INCLUDE)
install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/convjit")
install(FILES README.md CHANGELOG.md DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/convjit")
install(EXPORT convjitTargets NAMESPACE convjit:: DESTINATION "${package_folder}")

# A release keeps all that earlier ones offered.
write_basic_package_version_file(convjitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(runtime/cmake/convjitConfig.cmake.in convjitConfig.cmake @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/convjitConfig.cmake" "${PROJECT_BINARY_DIR}/convjitConfigVersion.cmake"
  runtime/cmake/convjit_add_library.cmake DESTINATION "${package_folder}")

file(RELATIVE_PATH headers_from_pc "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
set(pc_requires "")
set(pc_libraries "")
if(NOT BUILD_SHARED_LIBS)
  set(pc_requires "Requires: fmt")
  set(pc_libraries "${OpenMP_CXX_FLAGS} -lstdc++ -lm -ldl -Wl,-z,nodelete")
endif()
configure_file(runtime/cmake/convjit.pc.in convjit.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/convjit.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_CONTACT "the convjit project")
  set(CPACK_PACKAGE_VENDOR convjit)
  set(CPACK_PACKAGE_DESCRIPTION "The library, its headers and the convjit command, which also generates kernels ahead of time.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libllvm19 | libllvm18 | libllvm17 | libllvm16 | libllvm15")
  include(CPack)
endif()
