"""Weights in the files of other libraries: where they lie, and how to read them."""
