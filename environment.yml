# What it takes to build and test Berth, for Linux systems without Debian's MLIR 22.
# docs/guide/install.md shows how to use it.
name: berth
channels:
  - conda-forge
  - nodefaults
dependencies:
  # LLVM's packages must be of one release.
  - mlir=21.1
  - llvmdev=21.1
  - llvm-tools=21.1
  - clangxx=21.1
  - lld=21.1
  - zlib
  - cxx-compiler
  - cmake>=3.25
  - ninja
  - make
  - ccache
  - python>=3.11,<3.14
  - pip
  - gtest
  - gmock
  - lit
