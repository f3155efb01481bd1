set(BERTH_STANDALONE LINKER:--gc-sections LINKER:--as-needed)
check_linker_flag(CXX -static-libstdc++ BERTH_HAVE_STATIC_LIBSTDCXX)
if(BERTH_HAVE_STATIC_LIBSTDCXX)
  list(APPEND BERTH_STANDALONE -static-libstdc++)
endif()

foreach(folder berth berth-opt python package dev/reference)
  add_subdirectory(${folder})
endforeach()
