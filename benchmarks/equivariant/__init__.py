"""The convolution, the contraction and whole potentials."""
