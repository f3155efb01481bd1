add_subdirectory(solvers)

set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Berth)
add_public_tablegen_target(BerthPassesGenerated)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/passes/solvers/")
berth_library(BerthPasses ${sources} LINK BerthDialects BerthSolvers DEPENDS BerthPassesGenerated)
