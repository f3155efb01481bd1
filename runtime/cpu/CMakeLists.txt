find_package(Threads REQUIRED)

berth_library(BerthCpu PLAIN
  Attention.cpp Bf16Matmul.cpp Blocks.cpp Convolution.cpp Device.cpp Gemm.cpp Indexing.cpp
  Matmul.cpp NarrowProduct.cpp PairBlocks.cpp Patches.cpp Pooling.cpp QuantizedMatmul.cpp
  ThreadPool.cpp WeightGradient.cpp WindowTile.cpp
  LINK Threads::Threads)
