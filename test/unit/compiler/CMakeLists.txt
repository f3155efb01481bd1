berth_unit_test(CompilerTests MLIR FusedEmitterTest.cpp MemoryReportTest.cpp SpellingTest.cpp
  LINK BerthCompiler)
