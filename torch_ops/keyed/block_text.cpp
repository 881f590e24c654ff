// Prints blocks and gradient blocks, for `operator<<` and Python's `repr`.

#include <algorithm>
#include <iomanip>
#include <string>
#include <vector>

#include "keyreduce/block.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/common/checks.hpp"

namespace keyreduce {
namespace {

void print_values(std::ostream& out, const at::Tensor& values) {
    out << "values " << values.sym_sizes() << ' ' << detail::type_name(values.scalar_type())
        << " on " << values.device();
}

/// Prints the names of the key columns, and beneath them the first rows of the keys.
void print_head(std::ostream& out, const at::Tensor& keys, const std::vector<std::string>& names) {
    constexpr std::int64_t most_rows = 5;
    if (keys.is_meta() || !detail::is_concrete(keys) || keys.size(1) == 0) {
        out << (names.empty() ? "" : "\n  ") << c10::Join("  ", names);
        return;
    }
    const at::Tensor head = keys.slice(0, 0, most_rows).to(at::kCPU, at::kLong);
    const auto cells = head.accessor<std::int64_t, 2>();
    std::vector<std::vector<std::string>> lines(names.empty() ? 0 : 1, names);
    for (std::int64_t row = 0; row < head.size(0); ++row) {
        auto& line = lines.emplace_back();
        for (std::int64_t column = 0; column < head.size(1); ++column) {
            line.push_back(std::to_string(cells[row][column]));
        }
    }
    for (const auto& line : lines) {
        out << '\n';
        for (std::size_t column = 0; column < line.size(); ++column) {
            std::size_t width = 0;
            for (const auto& other : lines) {
                width = std::max(width, other[column].size());
            }
            out << "  " << std::setw(static_cast<int>(width)) << line[column];
        }
    }
    if (keys.size(0) > most_rows) {
        out << "\n  ... " << keys.size(0) - most_rows << " more";
    }
}

} // namespace

std::ostream& operator<<(std::ostream& out, const Gradient& gradient) {
    print_values(out << "Gradient: ", gradient.values());
    print_head(out, gradient.keys(), gradient.names().value_or(std::vector<std::string>()));
    return out;
}

std::ostream& operator<<(std::ostream& out, const Block& block) {
    print_values(out << "Block: ", block.values());
    print_head(out, block.keys(), block.names());
    for (const auto& [name, gradient] : block.gradients()) {
        out << "\n  gradient '" << name << "': values " << gradient.values().sym_sizes()
            << ", keys ";
        if (const auto& names = gradient.names()) {
            out << '(' << c10::Join(", ", *names) << ')';
        } else {
            out << gradient.keys().sym_sizes();
        }
    }
    return out;
}

} // namespace keyreduce
