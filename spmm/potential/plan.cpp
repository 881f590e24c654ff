#include "spmm/potential/plan.hpp"

#include <algorithm>
#include <tuple>

#include "spmm/potential/errors.hpp"

namespace keyreduce::detail::potential {
namespace {

/// The stages in which things happen to one value. Each is -1 if the thing never happens.
struct History {
    std::int64_t first_write = -1;
    std::int64_t last_write = -1;
    /// This is the first write of something that depends on the positions.
    std::int64_t first_moving_write = -1;
    /// This is the first use by a layer whose reverse pass reads the value.
    std::int64_t first_keep = -1;
    std::int64_t last_use = -1;
    /// A value is complete once it is read, or written by a layer that must be its only writer.
    bool is_complete = false;
    bool is_read = false;
    bool is_gathered = false;
};

/// A request for an array, from one time to another. Stage s runs forward at the time s, and in
/// reverse at the time `2 * last - s`. A tile runs the last stage in reverse at once.
struct Lifetime {
    std::int64_t begin;
    std::int64_t end;
    Array array;
    Place* place;
};

void note_read(History& value, std::int64_t index, std::int64_t stage, bool gathers) {
    if (value.first_write < 0) {
        refuse("the file is damaged: value ", index, " is read before it is written");
    }
    // Tiles add to the gradient of a gathered value in turns, which no other layer would observe.
    if (value.is_gathered || (gathers && value.is_read)) {
        refuse("the file is damaged: value ", index, " is gathered, and has another reader");
    }
    value.is_complete = value.is_read = true;
    value.is_gathered = gathers;
    value.last_use = stage;
}

void note_write(History& value, std::int64_t index, std::int64_t stage, bool moves, bool keeps) {
    if (value.is_complete || (keeps && value.first_write >= 0)) {
        refuse("the file is damaged: value ", index, " is written after it is read, or too often");
    }
    if (keeps) {
        value.is_complete = true;
        value.first_keep = stage;
    }
    value.first_write = value.first_write < 0 ? stage : value.first_write;
    if (moves && value.first_moving_write < 0) {
        value.first_moving_write = stage;
    }
    value.last_write = value.last_use = stage;
}

/// Gives each lifetime the smallest array that is free and large enough, or else a new one.
std::vector<Array> share_arrays(std::vector<Lifetime> lifetimes) {
    std::ranges::sort(lifetimes, {}, &Lifetime::begin);
    std::vector<Array> arrays;
    std::vector<std::int64_t> busy_until;
    for (const auto& [begin, end, wanted, place] : lifetimes) {
        const auto size = [&](std::int64_t at) {
            return std::pair(arrays[at].has_ghosts, arrays[at].stride);
        };
        std::int64_t best = -1;
        for (std::int64_t at = 0; at < std::ssize(arrays); ++at) {
            if (busy_until[at] < begin && arrays[at].stride >= wanted.stride &&
                (arrays[at].has_ghosts || !wanted.has_ghosts) &&
                (best < 0 || size(at) < size(best))) {
                best = at;
            }
        }
        if (best < 0) {
            best = std::ssize(arrays);
            arrays.push_back(wanted);
            busy_until.push_back(end);
        }
        busy_until[best] = end;
        *place = {Place::Kind::array, best};
    }
    return arrays;
}

/// Fills in the stages of `plan` and the layers that it differentiates, and returns the histories.
std::vector<History> follow(std::span<const Connections> layers, std::size_t values, Plan& plan) {
    std::vector<History> histories(values);
    plan.stages.emplace_back();
    for (std::int64_t index = 0; index < std::ssize(layers); ++index) {
        const Connections& layer = layers[index];
        if (layer.gathers) {
            plan.stages.push_back({.first_layer = index, .gathered = layer.inputs[0]});
        }
        const std::int64_t stage = std::ssize(plan.stages) - 1;
        plan.stages.back().end_layer = index + 1;
        if (layer.reads_edges && stage == 0) {
            refuse("the file is damaged: layer ", index, " reads edges before any convolution");
        }
        const bool moves = layer.reads_edges || std::ranges::any_of(layer.inputs, [&](auto input) {
                               return histories[input].first_moving_write >= 0;
                           });
        plan.is_differentiated.push_back(moves);
        for (const std::int64_t input : layer.inputs) {
            History& value = histories[input];
            note_read(value, input, stage, layer.gathers && input == layer.inputs[0]);
            if (moves && (layer.keeps_inputs || layer.gathers) && value.first_keep < 0) {
                value.first_keep = stage;
            }
        }
        if (layer.output >= 0) {
            note_write(histories[layer.output], layer.output, stage, moves, layer.keeps_output);
        }
    }
    return histories;
}

} // namespace

Plan::Plan(std::span<const Connections> layers, std::span<const ValueLayout> layouts,
           std::int64_t energy)
    : values(layouts.size()), gradients(layouts.size()) {
    std::vector<History> histories = follow(layers, layouts.size(), *this);
    const std::int64_t count = std::ssize(stages);
    note_read(histories[energy], energy, count - 1, false);
    if (histories[energy].first_moving_write < 0) {
        refuse("the file is damaged: its energy does not depend on the positions");
    }

    const auto in_reverse = [&](std::int64_t stage) { return (2 * (count - 1)) - stage; };
    std::vector<std::int64_t> used_at(2 * count);
    std::vector<Lifetime> lifetimes;
    const auto place = [&](Place& result, std::int64_t begin, std::int64_t end, Array array) {
        if (begin < end) {
            lifetimes.push_back({begin, end, array, &result});
        } else {
            result = {Place::Kind::tile, used_at[begin]};
            used_at[begin] += array.stride;
        }
    };
    for (std::int64_t index = 0; index < std::ssize(layouts); ++index) {
        const History& value = histories[index];
        is_exchanged.push_back(value.is_gathered && value.last_write > 0);
        if (value.first_write < 0) {
            continue;
        }
        const std::int64_t stride = layouts[index].stride;
        place(values[index], value.first_write,
              value.first_keep < 0 ? value.last_use : in_reverse(value.first_keep),
              {stride, value.is_gathered || value.first_write == 0});
        stages[value.first_write].new_values.push_back(index);
        if (value.first_moving_write >= 0) {
            place(gradients[index], in_reverse(value.last_use),
                  in_reverse(value.first_moving_write), {stride, value.is_gathered});
            if (!value.is_gathered) {
                stages[value.last_use].new_gradients.push_back(index);
            }
        }
    }
    arrays = share_arrays(std::move(lifetimes));
    tile_width = std::ranges::max(used_at);
}

} // namespace keyreduce::detail::potential
