"""Benchmarks of the layers in `keyreduce.pyg`."""
