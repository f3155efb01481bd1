# What `cmake --install` and the wheel hold: the driver, which has the runtime's source in it and
# is berth-opt too, and the CMake package. The build tree has the same layout, so
# find_package(Berth) works there too.

include(CMakePackageConfigHelpers)
set(package share/cmake/Berth)
configure_file(BerthConfig.cmake ${PROJECT_BINARY_DIR}/${package}/BerthConfig.cmake COPYONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/${package}/BerthConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

if(SKBUILD)
  install(TARGETS berth berth_rules DESTINATION ${SKBUILD_PLATLIB_DIR}/berth/bin)
  foreach(command berth berth-opt)
    install(PROGRAMS launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ${command})
  endforeach()
  install(DIRECTORY ${PROJECT_BINARY_DIR}/${package}/ DESTINATION ${SKBUILD_DATA_DIR}/${package})
else()
  install(TARGETS berth berth_rules DESTINATION bin)
  install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/berth-opt DESTINATION bin)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/${package}/ DESTINATION ${package})
endif()
