// The composites behind the Python package keyreduce.scatter. They have the conventions of
// torch_scatter, and `function` is the public function that errors name.
//
// An `indptr` holds offsets in its last dimension, which divide the same dimension of `src`. Its
// other dimensions broadcast to those of `src`. Unlike the offsets of `by_offsets`, they may leave
// out rows at both ends.

#include <algorithm>
#include <string>
#include <tuple>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <c10/core/GradMode.h>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/keyed/padding.hpp"
#include "torch_ops/keyed/winners.hpp"
#include "torch_ops/segment/offsets.hpp"
#include "torch_ops/segment/scatter.hpp"
#include "torch_ops/segment/softmax.hpp"

namespace keyreduce::detail {
namespace {

Sizes with_size(const at::Tensor& tensor, std::int64_t dim, c10::SymInt size) {
    Sizes shape = tensor.sym_sizes().vec();
    shape[dim] = std::move(size);
    return shape;
}

/// The groups of an `indptr`, as one mapping over the rows of all its batches.
class Segments {
public:
    Segments(const at::Tensor& indptr, const at::Tensor& src, std::string_view function)
        : argument_{function, "indptr"}, offsets_(as_integers(indptr, argument_)),
          dim_(offsets_.dim() - 1) {
        check_rows(src, {function, "src"});
        check_key_device(offsets_, argument_, src, "src");
        const auto fits = [](const c10::SymInt& size, const c10::SymInt& wanted) {
            return is_one(size) || same_size(size, wanted);
        };
        TORCH_CHECK_VALUE(dim_ < src.dim() &&
                              std::ranges::equal(offsets_.sym_sizes().slice(0, dim_),
                                                 src.sym_sizes().slice(0, dim_), fits),
                          argument_, " must broadcast to the first dimensions of ", src.sym_sizes(),
                          " in all but its last dimension, got ", offsets_.sym_sizes());
        leading_ = src.sym_sizes().slice(0, dim_).vec();
    }

    std::int64_t dim() const { return dim_; }
    c10::SymInt batches() const { return product_of(leading_); }
    c10::SymInt groups() const { return (offsets_.sym_size(dim_) - 1).max(0); }
    c10::SymInt padded_groups() const { return offsets_.sym_size(dim_) + 1; }

    /// Returns whether there is one batch, whose offsets are known to cover all `rows`.
    bool covers(const c10::SymInt& rows) const {
        if (dim_ > 0 || !is_readable() || offsets_.numel() == 0 || !rows.maybe_as_int()) {
            return false;
        }
        const auto offset = [&](std::int64_t i) -> std::int64_t {
            return offsets_.scalar_type() == at::kLong
                       ? offsets_.const_data_ptr<std::int64_t>()[i * offsets_.stride(0)]
                       : offsets_.const_data_ptr<std::int32_t>()[i * offsets_.stride(0)];
        };
        return offset(0) == 0 && offset(offsets_.numel() - 1) == rows.expect_int();
    }

    /// Returns the mapping of offsets that `covers` accepts.
    MappingTensors mapping(const c10::SymInt& rows, const at::Tensor& src) const {
        return mapping_for_one_call(offsets_, rows, src, argument_);
    }

    /// Returns a mapping in which each batch has one more group at each end, for the rows that its
    /// offsets leave out. Its sizes do not depend on the data.
    MappingTensors padded_mapping(const c10::SymInt& rows, at::Device device) const {
        const at::Tensor offsets = as_type(offsets_, at::kLong);
        if (is_readable() && rows.maybe_as_int()) {
            check_offsets(offsets, rows.expect_int());
        }
        Sizes shape = leading_;
        shape.push_back(padded_groups());
        const at::Tensor starts = padded_along(offsets, dim_, 1, 0)
                                      .expand_symint(shape)
                                      .reshape_symint({batches(), padded_groups()})
                                      .add(first_rows(rows, offsets.device()).unsqueeze(1));
        const c10::SymInt all = batches() * rows;
        const at::Tensor flat = at::cat({starts.flatten(), at::full({1}, all, offsets.options())});
        const std::string label = argument_.label() + ", with its batches joined and padded,";
        return MappingTensors::from_offsets(checked_offsets(flat, all, label).to(device), all);
    }

    /// Returns the number of the first row of each batch.
    at::Tensor first_rows(const c10::SymInt& rows, at::Device device) const {
        return at::arange(batches(), at::device(device).dtype(at::kLong)).mul(rows);
    }

    /// Merges the batches of a tensor with its dimension `dim`.
    at::Tensor joined(const at::Tensor& tensor) const { return tensor.flatten(0, dim_); }

private:
    bool is_readable() const { return offsets_.is_cpu() && is_concrete(offsets_); }

    /// Names a bad offset as the user gave it, which the check of the joined offsets cannot.
    void check_offsets(const at::Tensor& offsets, std::int64_t rows) const {
        const at::Tensor before =
            padded_along(offsets, dim_, 1, 0).narrow(dim_, 0, offsets.size(dim_));
        const at::Tensor bad = offsets.lt(before).logical_or(offsets.gt(rows)).flatten().nonzero();
        if (bad.numel() > 0) {
            const auto position = bad[0][0].item<std::int64_t>();
            TORCH_CHECK_VALUE(
                false, argument_, " must lie in [0, ", rows, "] and never decrease, got ",
                offsets.flatten()[position].item<std::int64_t>(), " at position ", position);
        }
    }

    Argument argument_;
    at::Tensor offsets_;
    std::int64_t dim_;
    Sizes leading_;
};

/// Reduces each segment. For argmin and argmax, an empty segment gives -1.
at::Tensor segment_csr(const at::Tensor& src, const at::Tensor& indptr, std::string_view op,
                       std::string_view function) {
    const Segments segments(indptr, src, function);
    check_number_type(src.scalar_type(), {function, "src"});
    const Reduction& reduction = reduction_of(op, function, src);
    const std::int64_t dim = segments.dim();
    const c10::SymInt rows = src.sym_size(dim);
    const bool finds_rows = gives_positions(op);
    const at::Scalar empty = finds_rows ? -1 : 0;
    if (segments.covers(rows)) {
        return reduce_as(reduction, src, segments.mapping(rows, src), empty, {});
    }
    at::Tensor out = reduce_as(reduction, segments.joined(src),
                               segments.padded_mapping(rows, src.device()), empty, {});
    if (finds_rows) {
        const c10::SymInt each = segments.padded_groups() * product_of(out.sym_sizes().slice(1));
        out = out.reshape_symint({segments.batches(), each})
                  .sub(segments.first_rows(rows, src.device()).unsqueeze(1))
                  .clamp_min(-1);
    }
    return out.reshape_symint(with_size(src, dim, segments.padded_groups()))
        .narrow_symint(dim, 1, segments.groups())
        .clone(at::MemoryFormat::Contiguous);
}

/// Returns the min or max of each segment and its position, as `take_winners` gives them.
std::tuple<at::Tensor, at::Tensor> extreme_csr(const at::Tensor& src, const at::Tensor& indptr,
                                               bool of_min, std::string_view function) {
    // Positions have no derivatives, so the search need keep nothing for a backward pass.
    const at::Tensor positions = [&] {
        const c10::NoGradGuard no_gradients;
        return segment_csr(src, indptr, of_min ? "argmin" : "argmax", function);
    }();
    return take_winners(src, positions, std::max<std::int64_t>(indptr.dim(), 1) - 1, function);
}

/// Copies each entry of `src` to the rows of its segment. The other rows of the result are 0.
at::Tensor gather_csr(const at::Tensor& src, const at::Tensor& indptr, c10::SymInt rows,
                      std::string_view function) {
    const Segments segments(indptr, src, function);
    const std::int64_t dim = segments.dim();
    TORCH_CHECK_VALUE(same_size(src.sym_size(dim), segments.groups()), Argument{function, "src"},
                      " must have one entry along dimension ", dim, " for each of the ",
                      segments.groups(), " segments of indptr, got ", src.sym_size(dim));
    const Argument length{function, "the last offset of indptr"};
    check_count(rows, length);
    const auto elements = product_of(with_size(src, dim, 1)).maybe_as_int().value_or(0);
    check_memory(rows, length, src, static_cast<double>(elements * src.element_size()));
    if (segments.covers(rows)) {
        return broadcast(src, segments.mapping(rows, src));
    }
    const at::Tensor padded =
        padded_along(src, dim, 1, segments.padded_groups() - segments.groups() - 1);
    return broadcast(segments.joined(padded), segments.padded_mapping(rows, src.device()))
        .reshape_symint(with_size(src, dim, rows));
}

at::Tensor scatter_counts(const at::Tensor& src, const at::Tensor& index, std::int64_t dim,
                          c10::SymInt groups, std::string_view function) {
    const c10::SymInt rows = src.sym_size(checked_dim(src, dim, function));
    return count_rows(src, index, dim, rows, std::move(groups), function);
}

/// Returns the softmax along dimension 0 in one kernel, for which it sorts the vector `index`.
at::Tensor sorted_softmax(const at::Tensor& src, const at::Tensor& index, c10::SymInt groups,
                          bool log, std::string_view function) {
    const Argument argument{function, "index"};
    check_floats(src, {function, "src"});
    const at::Tensor ids =
        aligned_index(as_index(index, argument), src, 0, src.sym_size(0), function).flatten();
    check_count(groups, {function, "dim_size"});
    check_memory(groups, {function, "the number of groups"}, ids);
    const MappingTensors mapping =
        group_index(ids, std::move(groups), may_be_compact(ids), argument.label());
    return editable_softmax(src, mapping.to(src.device()), log);
}

} // namespace

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_composite(library,
                     "_segment_csr(Tensor src, Tensor indptr, str op, str function) -> Tensor",
                     segment_csr);
    define_composite(
        library,
        "_extreme_csr(Tensor src, Tensor indptr, bool of_min, str function) -> (Tensor, Tensor)",
        extreme_csr);
    define_composite(library,
                     "_gather_csr(Tensor src, Tensor indptr, SymInt rows, str function) -> Tensor",
                     gather_csr);
    define_composite(library,
                     "_scatter_counts(Tensor src, Tensor index, int dim, SymInt groups,"
                     " str function) -> Tensor",
                     scatter_counts);
    define_composite(library,
                     "_sorted_softmax(Tensor src, Tensor index, SymInt groups, bool log,"
                     " str function) -> Tensor",
                     sorted_softmax);
}

} // namespace keyreduce::detail
