# The program is a link to the driver, which holds the passes already.
berth_library(BerthOpt Opt.cpp LINK BerthCompiler)
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK berth ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/berth-opt SYMBOLIC)
