"""Benchmarks of the reductions by key."""
