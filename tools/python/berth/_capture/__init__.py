"""Runs a model's own Python, with autograd, on tensors that have no values.

`recorder` writes the ops of that run on a tape, and `reads` finds the Python state that it depends
on. docs/internals/capture.md says how they fit together.
"""
