#include <algorithm>
#include <stdexcept>

#include <ATen/Dispatch.h>
#include <ATen/EmptyTensor.h>

#include "reduce/cpu/grouping/grouping.hpp"
#include "reduce/cpu/grouping/order.hpp"
#include "reduce/cpu/kernels.hpp"
#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/routes.hpp"
#include "reduce/cpu/validation.hpp"
#include "spmm/cpu/kernels.hpp"
#include "spmm/tensor_product/cpu/kernels.hpp"
#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/host.hpp"

namespace keyreduce::detail {
namespace {

using host::threads;

at::Tensor allocate_dense(at::IntArrayRef shape, at::ScalarType type) {
    at::Tensor tensor = at::detail::empty_cpu(shape, type);
    cpu::advise_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
    return tensor;
}

std::span<const std::int64_t> span_of(const at::Tensor& dense) {
    return {dense.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(dense.numel())};
}

template <class Key> cpu::Column<Key> column_of(const at::Tensor& table, std::int64_t column) {
    const Key* const data = table.const_data_ptr<Key>();
    return {table.numel() == 0 ? data : data + (column * table.stride(1)), table.stride(0)};
}

/// Runs `group(options)`, and returns the mapping that it made as tensors.
template <class Group> MappingTensors make_mapping(std::int64_t rows, bool compact, Group group) {
    MappingTensors tensors;
    const auto allocate = [&](cpu::MappingPart part, std::int64_t length) {
        at::Tensor& tensor =
            part == cpu::MappingPart::offsets
                ? tensors.offsets
                : (part == cpu::MappingPart::order ? tensors.order : tensors.inverse);
        tensor = allocate_dense({length}, at::kLong);
        return tensor.mutable_data_ptr<std::int64_t>();
    };
    group(cpu::GroupingOptions{allocate, compact, threads()});
    if (!tensors.order.defined()) {
        tensors.order = allocate_dense({rows, 0}, at::kLong);
        tensors.inverse = allocate_dense({rows, 0}, at::kLong);
    }
    return tensors;
}

template <class Key> Grouping group_table(const cpu::KeyTable<Key>& table, bool compact) {
    Grouping result;
    result.mapping = make_mapping(table.rows, compact, [&](const cpu::GroupingOptions& options) {
        const Mapping mapping = cpu::group_keys(table, options);
        result.keys = allocate_dense({mapping.groups, std::ssize(table.columns)},
                                     c10::CppTypeToScalarType<Key>::value);
        cpu::gather_keys(table, mapping, result.keys.mutable_data_ptr<Key>(), options.threads);
    });
    return result;
}

void with_torch_errors(const char* owner, FunctionRef<void()> run) {
    try {
        run();
    } catch (const std::out_of_range& error) {
        TORCH_CHECK_INDEX(false, owner, " is damaged: ", error.what());
    } catch (const std::invalid_argument& error) {
        TORCH_CHECK_VALUE(false, error.what());
    }
}

class CpuBackend final : public Backend {
public:
    at::Tensor allocate(at::IntArrayRef shape, const at::TensorOptions& options) const override {
        return allocate_dense(shape, options.dtype().toScalarType());
    }

    std::int64_t row_alignment() const override { return 1; }

    std::int64_t cache_budget() const override { return spmm::cache_budget(); }

    Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact) const override {
        return AT_DISPATCH_INDEX_TYPES(keys.scalar_type(), "keyreduce", [&] {
            c10::SmallVector<cpu::Column<index_t>> kept;
            for (const std::int64_t column : columns) {
                kept.push_back(column_of<index_t>(keys, column));
            }
            return group_table<index_t>({keys.size(0), kept}, compact);
        });
    }

    Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                            bool compact, std::string_view label) const override {
        const std::int64_t rows = gradient_keys.size(0);
        const at::Tensor remapped = allocate_dense({rows}, gradient_keys.scalar_type());
        return AT_DISPATCH_INDEX_TYPES(gradient_keys.scalar_type(), "keyreduce", [&] {
            const std::span out(remapped.mutable_data_ptr<index_t>(), rows);
            if (!cpu::remap_rows(column_of<index_t>(gradient_keys, 0), span_of(inverse), out,
                                 threads())) {
                throw_outside(gradient_keys.select(1, 0), inverse.numel(), label);
            }
            c10::SmallVector<cpu::Column<index_t>> columns{{out.data(), 1}};
            for (std::int64_t column = 1; column < gradient_keys.size(1); ++column) {
                columns.push_back(column_of<index_t>(gradient_keys, column));
            }
            return group_table<index_t>({rows, columns}, compact);
        });
    }

    MappingTensors group_index(const at::Tensor& index, std::int64_t groups, bool compact,
                               std::string_view label) const override {
        return make_mapping(index.numel(), compact, [&](const cpu::GroupingOptions& options) {
            AT_DISPATCH_INDEX_TYPES(index.scalar_type(), "keyreduce", [&] {
                const cpu::Column<index_t> column{index.const_data_ptr<index_t>(), index.stride(0)};
                if (!cpu::group_index(column, index.numel(), groups, options)) {
                    throw_outside(index, groups, label);
                }
            });
        });
    }

    void check_ids(const at::Tensor& ids, std::int64_t bound,
                   std::string_view label) const override {
        AT_DISPATCH_INDEX_TYPES(ids.scalar_type(), "keyreduce", [&] {
            const std::span all(ids.const_data_ptr<index_t>(), ids.numel());
            if (!cpu::all_below(all, bound, threads())) {
                throw_outside(ids, bound, label);
            }
        });
    }

    void check_offsets(const at::Tensor& offsets, std::int64_t rows,
                       std::string_view label) const override {
        const auto values = span_of(offsets);
        if (const auto bad = cpu::find_bad_offset(values, rows, threads())) {
            TORCH_CHECK_VALUE(false, label, " must start at 0, never decrease and end at the ",
                              rows, " rows that they divide, got ", values[*bad], " at position ",
                              *bad, " of ", values.size());
        }
    }

    void check_order(IdArray order, IdArray /*inverse*/, std::int64_t rows,
                     const char* owner) const override {
        with_torch_errors(owner, [&] { cpu::check_order(order, rows, cpu::kernels(), threads()); });
    }

    std::int64_t workers_for(std::int64_t tasks) const override {
        // If the tasks would leave half the threads idle, one worker that runs each job on all
        // threads is faster.
        return 2 * tasks > threads() ? std::min<std::int64_t>(tasks, threads()) : 1;
    }

    std::int64_t cached_tile(std::int64_t width, std::int64_t element_bytes) const override {
        // A tile consists of whole cache lines and fits in the registers. The number of tiles is
        // even where the width allows it, so that threads get equal shares.
        const std::int64_t line = 64 / element_bytes;
        const std::int64_t tiles =
            2 * ceil_div(width * element_bytes, 2 * cpu::tuning::register_tile_bytes);
        return std::min(width, line * ceil_div(width, line * tiles));
    }

    void each_worker(std::int64_t workers, FunctionRef<void(std::int64_t)> work) const override {
        cpu::parallel_tasks(workers, threads(), work);
    }

    void run(const Job& job, at::Device /*device*/) const override {
        with_torch_errors("keyreduce.Plan: the plan",
                          [&] { cpu::run(job, cpu::kernels(), threads()); });
    }

    void run(const FoldJob& job, at::Device /*device*/) const override {
        with_torch_errors("keyreduce: the Plan or SparseGraph",
                          [&] { cpu::run(job, cpu::kernels(), threads()); });
    }

    void run(const spmm::EdgeJob& job, at::Device /*device*/) const override {
        with_torch_errors("keyreduce: the graph, plan or HAG",
                          [&] { cpu::run(job, cpu::kernels(), threads()); });
    }

    void run(const tensor_product::ConvolutionJob& job, at::Device /*device*/) const override {
        with_torch_errors("keyreduce.SparseGraph: the graph",
                          [&] { cpu::run(job, cpu::kernels(), threads()); });
    }

    void run(const tensor_product::ContractionJob& job, at::Device /*device*/) const override {
        with_torch_errors("keyreduce.equivariant.contract: species",
                          [&] { cpu::run(job, cpu::kernels(), threads()); });
    }

    void run(const tensor_product::SplineBasisJob& job, at::Device /*device*/) const override {
        cpu::run(job, threads());
    }

    bool runs_on_host() const override { return true; }
};

} // namespace

const Backend& cpu_backend() {
    static const CpuBackend backend;
    return backend;
}

} // namespace keyreduce::detail
