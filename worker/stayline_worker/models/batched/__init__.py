"""The fast path on a GPU: many calls in each step of a torch model, in so few shapes that CUDA graphs can replay them.

A CPU runs the same code without the graphs, under `--precision full` and in the tests.
"""
