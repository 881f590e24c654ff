#pragma once

/// \file
/// The whole C++ interface, except `keyreduce/buffers.hpp`, which is slow to compile.
///
/// Every function is differentiable to any order, in reverse and forward mode, and gives the same
/// bits on every run and at every thread count. Bad input throws `c10::ValueError`,
/// `c10::TypeError` or `c10::IndexError`.

#include "keyreduce/block.hpp"
#include "keyreduce/build_info.hpp"
#include "keyreduce/equivariant.hpp"
#include "keyreduce/hag.hpp"
#include "keyreduce/message_passing.hpp"
#include "keyreduce/plan.hpp"
#include "keyreduce/reductions.hpp"
#include "keyreduce/sparse_graph.hpp"
