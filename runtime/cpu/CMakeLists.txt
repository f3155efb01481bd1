find_package(Threads REQUIRED)

berth_library(BerthCpu PLAIN
  Attention.cpp Blocks.cpp Convolution.cpp Device.cpp Gemm.cpp Indexing.cpp Matmul.cpp NarrowProduct.cpp Patches.cpp
  Pooling.cpp ThreadPool.cpp WeightGradient.cpp WindowTile.cpp
  LINK Threads::Threads)
