"""The message passing and the product basis of equivariant potentials such as NequIP and MACE.

The library knows no group theory. It takes tables of coefficients, because their signs and scales
differ between versions of e3nn, and a trained model is right only with its own.
"""

from ._polynomial import Polynomial, contract
from ._product import TensorProduct, convolve
from ._radial import RadialTable, convolve_radial

__all__ = ["Polynomial", "RadialTable", "TensorProduct", "contract", "convolve", "convolve_radial"]
