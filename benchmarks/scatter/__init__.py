"""The reductions that do not sort, beside one line of torch and beside torch_scatter."""
