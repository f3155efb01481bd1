file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
berth_executable(berth ${sources} LINK BerthBuild BerthOpt BerthRuntime ${CMAKE_DL_LIBS})
set_property(SOURCE Arguments.cpp PROPERTY COMPILE_DEFINITIONS BERTH_VERSION="${PROJECT_VERSION}")

# The driver is one file, which needs little more than the C library where it is installed.
set_target_properties(berth PROPERTIES BERTH_STATIC_MLIR ON)
target_link_options(berth PRIVATE ${BERTH_STANDALONE})
