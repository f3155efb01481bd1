# Generated folders carry the runtime's source, so the compiler holds its text.
file(GLOB_RECURSE runtime CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/runtime/*.h ${PROJECT_SOURCE_DIR}/runtime/*.cpp
  ${PROJECT_SOURCE_DIR}/runtime/*.cu ${PROJECT_SOURCE_DIR}/runtime/*.cmake)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/RuntimeSources.cpp)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${runtime}" -DOUTPUT=${embedded}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/emit/EmbedRuntime.cmake
  DEPENDS ${runtime} emit/EmbedRuntime.cmake
  COMMENT "Embedding the runtime's source"
  VERBATIM)

# And that of the page which `berth plan --html` fills in.
foreach(part html css js)
  set(path ${CMAKE_CURRENT_SOURCE_DIR}/report/page/page.${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} page_${part})
endforeach()
set(page ${CMAKE_CURRENT_BINARY_DIR}/PageText.cpp)
configure_file(report/page/PageText.cpp.in ${page} @ONLY)

berth_library(BerthCompiler
  Progress.cpp
  Sizes.cpp
  emit/Buckets.cpp
  emit/CMakeEmitter.cpp
  emit/CpuFusedEmitter.cpp
  emit/CudaFusedEmitter.cpp
  emit/CudaMapping.cpp
  emit/KernelNames.cpp
  emit/Literals.cpp
  emit/OutputFolder.cpp
  emit/Project.cpp
  emit/RoutineEmitter.cpp
  emit/ScalarPrinter.cpp
  emit/Sites.cpp
  emit/Sweeps.cpp
  emit/TableEmitter.cpp
  pipeline/Pipeline.cpp
  pipeline/PlanEntries.cpp
  pipeline/PlanModel.cpp
  pipeline/Search.cpp
  report/Answers.cpp
  report/Explainer.cpp
  report/Journal.cpp
  report/MemoryReport.cpp
  report/Needs.cpp
  report/Page.cpp
  report/Provenance.cpp
  report/ReportPrinter.cpp
  report/Why.cpp
  report/Wording.cpp
  source/ModelText.cpp
  source/TextFile.cpp
  ${embedded}
  ${page}
  LINK BerthPasses)
list(JOIN BERTH_KERNEL_FLAGS [[","]] flags)
set_property(SOURCE emit/Project.cpp PROPERTY COMPILE_DEFINITIONS BERTH_KERNEL_FLAGS="${flags}")

add_subdirectory(build)
