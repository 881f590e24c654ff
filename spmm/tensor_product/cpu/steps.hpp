#pragma once

// A table, arranged for the vector loops of one instruction set.

#include <cstdint>
#include <vector>

#include "spmm/tensor_product/cpu/loops.hpp"
#include "spmm/tensor_product/table.hpp"

namespace keyreduce::detail::tensor_product {

/// Where the blocks of the sources or of the destinations lie in a padded row.
class PaddedLayout {
public:
    PaddedLayout(const Table& table, Slot end, std::int64_t lanes);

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

    List<FeatureBlock> blocks_;
    bool mul_ir_;
    std::int64_t lanes_;
    std::vector<std::int64_t> starts_{0};
    bool is_identity_ = true;
};

/// The steps of one path. They share its weights.
template <class T> struct PathSteps {
    std::int64_t weight_start;
    std::int64_t channels;
    /// Empty if all its coefficients are zero.
    std::vector<Step<T>> steps;
};

/// The paths that read one block of the edge attributes.
template <class T> struct Panel {
    FeatureBlock attributes;
    std::vector<PathSteps<T>> paths;
};

/// All steps of a table, for a loop over the nodes at the `own` end of the edges.
template <class T> class Steps {
public:
    Steps(const Table& table, Slot own, std::int64_t lanes);
    // The steps point into `links_`.
    Steps(const Steps&) = delete;
    Steps& operator=(const Steps&) = delete;

    const std::vector<Panel<T>>& panels() const { return panels_; }
    const PaddedLayout& own_layout() const { return own_layout_; }
    /// The sizes of scratch memory: the elements of the largest S or B, the most padded channels of
    /// a path, and the most components of an edge block.
    std::int64_t matrix_size() const { return matrix_size_; }
    std::int64_t most_channels() const { return most_channels_; }
    std::int64_t most_attributes() const { return most_attributes_; }

private:
    PaddedLayout own_layout_;
    std::vector<Link<T>> links_;
    std::vector<Panel<T>> panels_;
    std::int64_t matrix_size_ = 0;
    std::int64_t most_channels_ = 0;
    std::int64_t most_attributes_ = 0;
};

} // namespace keyreduce::detail::tensor_product
