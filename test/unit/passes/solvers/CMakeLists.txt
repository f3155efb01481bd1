berth_unit_test(SolverTests MinCutTest.cpp PackerTest.cpp ScheduleTest.cpp LINK BerthSolvers)
