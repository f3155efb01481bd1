berth_unit_test(DialectTests MLIR DerivativesTest.cpp LINK BerthCompiler)
