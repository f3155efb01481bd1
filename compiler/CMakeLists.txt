# Generated folders carry the runtime's source, so the compiler holds its text.
file(GLOB_RECURSE runtime CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/runtime/*.h ${PROJECT_SOURCE_DIR}/runtime/*.cpp
  ${PROJECT_SOURCE_DIR}/runtime/*.cu ${PROJECT_SOURCE_DIR}/runtime/*.cuh)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/RuntimeSources.cpp)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${runtime}" -DOUTPUT=${embedded}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/emit/EmbedRuntime.cmake
  DEPENDS ${runtime} emit/EmbedRuntime.cmake
  COMMENT "Embedding the runtime's source"
  VERBATIM)

# And that of the page which `berth plan --html` fills in.
foreach(part html css js)
  set(path ${CMAKE_CURRENT_SOURCE_DIR}/explain/page/page.${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} page_${part})
endforeach()
set(page ${CMAKE_CURRENT_BINARY_DIR}/PageText.cpp)
configure_file(explain/page/PageText.cpp.in ${page} @ONLY)

berth_library(BerthCompiler
  Batch.cpp
  Evaluation.cpp
  MemoryReport.cpp
  ModelFile.cpp
  ModelText.cpp
  Pipeline.cpp
  PlanEntries.cpp
  Progress.cpp
  ReportPrinter.cpp
  Search.cpp
  Sizes.cpp
  TextFile.cpp
  TrainingChoice.cpp
  emit/Buckets.cpp
  emit/CMakeEmitter.cpp
  emit/CpuFusedEmitter.cpp
  emit/CudaFusedEmitter.cpp
  emit/CudaMapping.cpp
  emit/Literals.cpp
  emit/OutputFolder.cpp
  emit/Project.cpp
  emit/RoutineEmitter.cpp
  emit/ScalarPrinter.cpp
  emit/Sites.cpp
  emit/Sweeps.cpp
  emit/TableEmitter.cpp
  explain/Answers.cpp
  explain/Explainer.cpp
  explain/Journal.cpp
  explain/Names.cpp
  explain/Needs.cpp
  explain/Page.cpp
  explain/Provenance.cpp
  explain/Why.cpp
  explain/Wording.cpp
  ${embedded}
  ${page}
  LINK BerthPasses)
