#pragma once

// A tensor product that is validated once, and arranged for the vector loops of one instruction
// set.

#include <cstdint>
#include <memory>
#include <vector>

#include "spmm/tensor_product/coefficients.hpp"
#include "spmm/tensor_product/cpu/loops.hpp"

namespace keyreduce::detail::tensor_product {

/// Where the blocks of the sources or of the destinations lie in a padded row. In a row of weights,
/// each path is a block.
class PaddedLayout {
public:
    PaddedLayout(const Coefficients& product, Slot slot, std::int64_t lanes);

    std::int64_t width() const { return starts_.back(); }
    std::int64_t start(std::int64_t block) const { return starts_[block]; }
    /// Returns the channels of a block, rounded up to whole vectors.
    std::int64_t padded_channels(std::int64_t block) const;
    /// Returns whether the caller's rows are padded rows already.
    bool is_identity() const { return is_identity_; }

    /// These two convert one of the caller's rows to a padded row, and back.
    template <class T> void pad(const T* row, T* padded) const;
    template <class T> void unpad(const T* padded, T* row) const;

private:
    /// Calls `copy(column, padded_column)` for each element of a row.
    template <class Copy> void each_element(Copy copy) const;

    std::vector<FeatureBlock> blocks_;
    bool mul_ir_;
    std::int64_t lanes_;
    std::vector<std::int64_t> starts_{0};
    bool is_identity_ = true;
};

/// A path is cut into slices, which share its weights.
template <class T> struct PreparedPath {
    std::int64_t weight_start;
    /// The first weight's column in a padded row.
    std::int64_t padded_start;
    std::int64_t channels;
    /// A path has no slices if all its coefficients are zero.
    std::vector<PathSlice<T>> slices;
};

/// The paths that read one block of the edge attributes.
template <class T> struct PathsOfEdgeBlock {
    FeatureBlock attributes;
    std::vector<PreparedPath<T>> paths;
};

/// The slices of all paths, for a loop over the nodes at the `own` end of the edges.
template <class T> class SlicedPaths {
public:
    /// `product` must be valid. The result keeps no pointer into it.
    SlicedPaths(const Coefficients& product, Slot own, std::int64_t lanes);
    // The slices point into `nonzeros_`.
    SlicedPaths(const SlicedPaths&) = delete;
    SlicedPaths& operator=(const SlicedPaths&) = delete;

    const std::vector<PathsOfEdgeBlock<T>>& edge_blocks() const { return edge_blocks_; }
    const PaddedLayout& own_layout() const { return own_layout_; }
    const PaddedLayout& weight_layout() const { return weight_layout_; }
    /// Scratch memory needs the elements of the largest S or B, the most padded channels of a
    /// path, and the most components of an edge block.
    std::int64_t matrix_size() const { return matrix_size_; }
    std::int64_t most_channels() const { return most_channels_; }
    std::int64_t most_attributes() const { return most_attributes_; }

private:
    PaddedLayout own_layout_;
    PaddedLayout weight_layout_;
    std::vector<Nonzero<T>> nonzeros_;
    std::vector<PathsOfEdgeBlock<T>> edge_blocks_;
    std::int64_t matrix_size_ = 0;
    std::int64_t most_channels_ = 0;
    std::int64_t most_attributes_ = 0;
};

/// A valid tensor product, ready for loops over either end of the edges. It never changes, so any
/// number of threads may use it.
template <class T> class PreparedProduct {
public:
    /// Throws `std::invalid_argument` if the parts of `product` do not fit together.
    PreparedProduct(const Coefficients& product, std::int64_t lanes);

    /// Returns the same as the constructor, but reuses one of the last few products that this
    /// thread prepared. They are recognised by their contents, which users may edit in place.
    static std::shared_ptr<const PreparedProduct> cached(const Coefficients& product,
                                                         std::int64_t lanes);

    /// Returns the paths for the loops that sum into the nodes at this `end`.
    const SlicedPaths<T>& into(Slot end) const {
        return end == source ? into_sources_ : into_destinations_;
    }

private:
    SlicedPaths<T> into_sources_;
    SlicedPaths<T> into_destinations_;
};

} // namespace keyreduce::detail::tensor_product
