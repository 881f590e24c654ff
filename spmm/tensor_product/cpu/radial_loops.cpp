// Compiled once per instruction set, with KEYREDUCE_ISA naming it.

#include "spmm/tensor_product/cpu/radial_loops.hpp"

#include "spmm/tensor_product/cpu/radial_derivatives.hpp"
#include "spmm/tensor_product/cpu/radial_sums.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

extern const tensor_product::RadialLoopsByType radial_loops;
constinit const tensor_product::RadialLoopsByType radial_loops{
    {lanes_of<float>, radial::sum<float>, radial::differentiate<float>},
    {lanes_of<double>, radial::sum<double>, radial::differentiate<double>}};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
