"""A compiled program, and the lending of PyTorch's tensors to it."""
