// The primitive `_hag_reduce`, which runs each level of a HAG as one edge job.

#include <algorithm>
#include <vector>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/host.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/edge_product/edge_product.hpp"
#include "torch_ops/hag/format.hpp"
#include "torch_ops/hag/primitive.hpp"

namespace keyreduce::detail {
namespace {

/// The levels of one direction, with their sizes and offsets checked against each other.
class CheckedLevels {
public:
    struct Level {
        Mapping mapping;
        spmm::RowIds ids;
    };

    CheckedLevels(const StoredLevels& stored, std::int64_t inputs, std::int64_t outputs,
                  const Backend& backend)
        : offsets_(as_type(stored.offsets, at::kLong).contiguous()), ids_(stored.ids.contiguous()) {
        constexpr std::string_view damaged =
            "keyreduce.Hag: the sizes of its levels do not fit together";
        std::int64_t offset = 0;
        std::int64_t id = 0;
        std::int64_t rows = inputs;
        for (const at::Tensor& size : stored.sizes) {
            const std::int64_t groups = size.size(1);
            const std::int64_t entries = size.size(2);
            if (groups == 0 && &size != &stored.sizes.back()) {
                continue;
            }
            TORCH_CHECK_VALUE(groups < offsets_.numel() - offset && entries <= ids_.numel() - id &&
                                  ids_.scalar_type() == at::kInt,
                              damaged);
            const at::Tensor own = offsets_.narrow(0, offset, groups + 1);
            backend.check_offsets(own, entries, "keyreduce.Hag: the stored offsets");
            levels_.push_back(
                {{entries, groups, own.const_data_ptr<std::int64_t>()},
                 {spmm::RowIds::Kind::int32, ids_.const_data_ptr<std::int32_t>() + id, rows}});
            offset += groups + 1;
            id += entries;
            rows += groups;
        }
        TORCH_CHECK_VALUE(offset == offsets_.numel() && id == ids_.numel() &&
                              levels_.back().mapping.groups == outputs,
                          damaged);
    }

    const std::vector<Level>& all() const { return levels_; }

private:
    at::Tensor offsets_;
    at::Tensor ids_;
    std::vector<Level> levels_;
};

} // namespace

at::Tensor reduce_levels(const StoredHag& stored, const at::Tensor& values, std::string_view op,
                         bool transposed, at::ScalarType type) {
    constexpr Argument argument{"_hag_reduce", "values"};
    const Aggregation aggregation = aggregation_of(op, argument.function);
    TORCH_CHECK_VALUE(aggregation != Aggregation::mean, Argument{argument.function, "op"},
                      " must be one that can be taken level by level, got 'mean'");
    const Axis from = transposed ? Axis::dst : Axis::src;
    const at::ScalarType compute_dtype = compute_type(type);
    check_floats(values, argument);
    check_row_count(values, argument, stored.graph.size(from), "the HAG");
    TORCH_CHECK_VALUE(values.dim() == 2 && values.device() == stored.graph.device() &&
                          compute_type(values.scalar_type()) == compute_dtype,
                      argument, " must be a matrix that goes with ", type_name(type), " on ",
                      stored.graph.device());

    const OnDevice backend(values.device());
    const std::int64_t width = values.size(1);
    const std::int64_t outputs = stored.graph.size(other_end(from)).expect_int();
    const CheckedLevels checked(transposed ? stored.backward : stored.forward, values.size(0),
                                outputs, *backend);
    const auto& levels = checked.all();
    at::Tensor out = backend->allocate({outputs, width}, values.options().dtype(type));
    check_floats(out, {argument.function, "the result"});
    if (out.numel() == 0) {
        return out;
    }

    // On the CPU, one core takes a tile of columns through all levels, while its rows are cached.
    const auto element = static_cast<std::int64_t>(c10::elementSize(compute_dtype));
    const std::int64_t tile = backend->cached_tile(width, element);
    const std::int64_t workers = backend->workers_for(ceil_div(width, tile));
    const at::Tensor rows = backend->allocate({workers, levels.back().ids.rows, tile},
                                              values.options().dtype(compute_dtype));
    const Matrix matrix(values);
    const Input input = matrix.input();
    void* const result = out.mutable_data_ptr();
    void* const scratch = rows.mutable_data_ptr();
    const auto run_tile = [&](std::int64_t column, void* start) {
        // The scratch holds the inputs, and after them the rows of each level. The first job copies
        // the inputs there.
        spmm::EdgeJob job;
        job.mapping = {values.size(0), 1};
        job.shape = {1, std::min(tile, width - column)};
        job.arithmetic = job.out_type = engine_type(compute_dtype);
        job.aggregation = Aggregation::none;
        job.message.operands[job.message.count++] = {
            host::advanced(input.data, column * values.element_size()),
            input.stride,
            0,
            engine_type(values.scalar_type()),
            false,
            {spmm::RowIds::Kind::entry, nullptr, values.size(0)}};
        job.out = start;
        job.out_stride = tile;
        backend->run(job, values.device());

        job.aggregation = aggregation;
        for (const auto& level : levels) {
            job.mapping = level.mapping;
            job.message.operands[0] = {start, tile, 0, job.arithmetic, false, level.ids};
            job.out = host::advanced(start, level.ids.rows * tile * element);
            if (&level == &levels.back()) {
                job.out = host::advanced(result, column * out.element_size());
                job.out_stride = width;
                job.out_type = engine_type(type);
            }
            backend->run(job, values.device());
        }
    };
    backend->each_worker(workers, [&](std::int64_t worker) {
        for (std::int64_t column = worker * tile; column < width; column += workers * tile) {
            run_tile(column, host::advanced(scratch, worker * rows.stride(0) * element));
        }
    });
    return out;
}

namespace {

at::Tensor hag_reduce_kernel(at::TensorList hag, const at::Tensor& values, std::string_view op,
                             bool transposed, at::ScalarType type) {
    return reduce_levels(load_hag(hag), values, op, transposed, type);
}

} // namespace

at::Tensor hag_reduce(at::TensorList hag, const at::Tensor& values, std::string_view op,
                      bool transposed, at::ScalarType type) {
    return call_primitive<hag_reduce_kernel>("reduce::_hag_reduce", hag, values, op, transposed,
                                             type);
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_primitive(
        library,
        "_hag_reduce(Tensor[] hag, Tensor values, str op, bool transposed, ScalarType type) -> "
        "Tensor",
        hag_reduce_kernel);
}

} // namespace keyreduce::detail
