# SPDX-License-Identifier: Apache-2.0
# The programs find their helpers and kernels beside themselves, so the build's layout is kept under
# lib/plangate, and bin has a link into it.
set(home lib/plangate)
set_target_properties(plangate PROPERTIES EXPORT_NAME program)
install(TARGETS plangate plangate_api EXPORT plangate-targets
  RUNTIME DESTINATION ${home}/bin LIBRARY DESTINATION ${home}/lib)
foreach(helper plangate-worker plangate-torch plangate-xrt)
  if(TARGET ${helper})
    install(TARGETS ${helper} DESTINATION ${home}/bin)
  endif()
endforeach()
install(FILES scripts/extract_model.py DESTINATION ${home}/bin)
if(TARGET hexagon_kernels)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/kernels DESTINATION ${home})
  install(FILES ${PROJECT_BINARY_DIR}/keys/build.pub DESTINATION ${home}/keys)
endif()
file(CREATE_LINK ../${home}/bin/plangate ${CMAKE_CURRENT_BINARY_DIR}/link SYMBOLIC)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/link DESTINATION bin RENAME plangate)
install(DIRECTORY engine/include/plangate DESTINATION include)
install(DIRECTORY docs DESTINATION share/doc/plangate)
install(FILES README.md DESTINATION share/doc/plangate)
install(FILES LICENSE DESTINATION share/doc/plangate RENAME copyright)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(plangate-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT plangate-targets NAMESPACE plangate:: DESTINATION lib/cmake/plangate)
install(FILES ${PROJECT_BINARY_DIR}/gates.cmake scripts/cmake/plangate-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/plangate-config-version.cmake DESTINATION lib/cmake/plangate)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The plangate project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Inference for NPUs, with gates that prove the same bits")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libopenblas0-openmp, qemu-user")
set(CPACK_STRIP_FILES ON)
include(CPack)
