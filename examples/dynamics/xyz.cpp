#include "xyz.hpp"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <iomanip>
#include <limits>
#include <optional>
#include <sstream>
#include <stdexcept>

namespace {

/// The value of `key=value` or `key="some values"` in a comment line.
std::optional<std::string> value_of(const std::string& key, const std::string& line) {
    const std::size_t found = (" " + line).find(" " + key + "=");
    if (found == std::string::npos) {
        return std::nullopt;
    }
    std::string value;
    std::istringstream(line.substr(found + key.size() + 1)) >> std::quoted(value);
    return value;
}

bool read_vector(std::istream& in, Vector& vector) {
    return in >> vector[0] >> vector[1] >> vector[2] && (in.eof() || std::isspace(in.peek()) != 0);
}

} // namespace

Structure read_xyz(const std::string& path) {
    std::ifstream file(path);
    if (!file) {
        throw std::runtime_error("cannot open " + path);
    }
    int number = 0;
    const auto require = [&](bool holds, const std::string& expected) {
        if (!holds) {
            throw std::runtime_error(path + ", line " + std::to_string(number) + ": expected " +
                                     expected);
        }
    };
    const auto next_line = [&] {
        ++number;
        std::string line;
        require(static_cast<bool>(std::getline(file, line)), "more lines");
        std::ranges::replace(line, '\t', ' ');
        return line.starts_with("\xEF\xBB\xBF") ? line.substr(3) : line;
    };

    std::istringstream first(next_line());
    int count = 0;
    require(first >> count && count > 0 && (first >> std::ws).eof(), "the number of atoms");

    Structure structure;
    const std::string comment = next_line();
    std::istringstream lattice(value_of("Lattice", comment).value_or(""));
    for (Vector& row : structure.cell) {
        require(read_vector(lattice, row), "Lattice=\"...\" with nine numbers");
    }
    require(value_of("pbc", comment).value_or("").find_first_of("Ff0") == std::string::npos,
            "a cell that is periodic in all directions");
    const std::string columns = "species:S:1:pos:R:3";
    require(value_of("Properties", comment).value_or(columns).starts_with(columns),
            "Properties that start with " + columns);

    for (int atom = 0; atom < count; ++atom) {
        std::istringstream line(next_line());
        require(line >> structure.symbols.emplace_back() &&
                    read_vector(line, structure.positions.emplace_back()),
                "a symbol and three coordinates");
    }
    return structure;
}

void write_xyz(std::ostream& out, const Structure& structure, const Prediction& prediction,
               double time, double kinetic_energy) {
    const auto put = [&](const Vector& vector) {
        out << ' ' << vector[0] << ' ' << vector[1] << ' ' << vector[2];
    };
    out << std::setprecision(std::numeric_limits<double>::max_digits10) << structure.symbols.size()
        << "\nLattice=\"";
    std::ranges::for_each(structure.cell, put);
    out << "\" virial=\"";
    std::ranges::for_each(prediction.virial, put);
    out << "\" Properties=species:S:1:pos:R:3:forces:R:3 pbc=\"T T T\" time=" << time
        << " energy=" << prediction.energy << " kinetic_energy=" << kinetic_energy << '\n';
    for (std::size_t atom = 0; atom < structure.symbols.size(); ++atom) {
        out << structure.symbols[atom];
        put(structure.positions[atom]);
        put(prediction.forces[atom]);
        out << '\n';
    }
}
