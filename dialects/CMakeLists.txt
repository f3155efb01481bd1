# Generates FOLDER/NAME.h.inc and FOLDER/NAME.cpp.inc from FOLDER/FILE.
macro(berth_tablegen folder file name generator)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  set(LLVM_TARGET_DEFINITIONS ${folder}/${file})
  set(only -dialect=${folder} -attrdefs-dialect=${folder} -typedefs-dialect=${folder})
  mlir_tablegen(${folder}/${name}.h.inc -gen-${generator}-decls ${only})
  mlir_tablegen(${folder}/${name}.cpp.inc -gen-${generator}-defs ${only})
endmacro()

berth_tablegen(graph GraphBase.td GraphDialect dialect)
berth_tablegen(graph GraphBase.td GraphEnums enum)
berth_tablegen(graph GraphBase.td GraphAttributes attrdef)
berth_tablegen(graph GraphInterfaces.td GraphInterfaces op-interface)
berth_tablegen(graph GraphOps.td GraphOps op)
berth_tablegen(plan PlanOps.td PlanDialect dialect)
berth_tablegen(plan PlanOps.td PlanEnums enum)
berth_tablegen(plan PlanOps.td PlanAttributes attrdef)
berth_tablegen(plan PlanOps.td PlanTypes typedef)
berth_tablegen(plan PlanOps.td PlanInterfaces op-interface)
berth_tablegen(plan PlanOps.td PlanOps op)
add_public_tablegen_target(BerthDialectsGenerated)

berth_library(BerthDialects
  Names.cpp
  Origin.cpp
  graph/AxisSignature.cpp
  graph/Convolution.cpp
  graph/Derivatives.cpp
  graph/ElementBuilder.cpp
  graph/Elements.cpp
  graph/Entry.cpp
  graph/Expr.cpp
  graph/Folds.cpp
  graph/GraphDialect.cpp
  graph/GraphOps.cpp
  graph/Inference.cpp
  graph/Layers.cpp
  graph/Pooling.cpp
  graph/Quantization.cpp
  graph/Routines.cpp
  graph/Verifiers.cpp
  graph/Window.cpp
  plan/PlanOps.cpp
  DEPENDS BerthDialectsGenerated)
