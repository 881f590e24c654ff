"""Benchmarks of the graph operators."""
