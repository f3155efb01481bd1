berth_unit_test(DialectTests MLIR DerivativesTest.cpp SizeTest.cpp LINK BerthCompiler)
