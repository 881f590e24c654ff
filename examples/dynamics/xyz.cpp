#include "xyz.hpp"

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <limits>
#include <optional>
#include <sstream>
#include <stdexcept>

#include "comment_line.hpp"

namespace {

using Pairs = std::multimap<std::string, std::string>;
using Words = std::vector<std::string>;

/// Throws unless `holds`. `read_xyz` adds the name of the file and the number of the line.
void require(bool holds, const std::string& expected) {
    if (!holds) {
        throw std::invalid_argument(expected);
    }
}

/// Returns the number that all of `word` spells, or throws.
template <class Number> Number number_in(const std::string& word, const std::string& expected) {
    std::istringstream in(word);
    Number number{};
    require(in >> number && in.eof(), expected + ", got '" + word.substr(0, 40) + "'");
    return number;
}

bool is_one_of(const std::string& word, std::initializer_list<std::string_view> choices) {
    return std::ranges::find(choices, lower_case(word)) != choices.end();
}

/// Returns the chemical symbol for an atomic number, or for a symbol in any letter case. Any other
/// name is returned as it is, for the model to accept or refuse.
std::string symbol_of(const std::string& name) {
    static const Words symbols = split(
        "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As "
        "Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu "
        "Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np "
        "Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og",
        " ");
    const std::string wanted = lower_case(name);
    for (std::size_t i = 0; i < symbols.size(); ++i) {
        if (wanted == lower_case(symbols[i]) || wanted == std::to_string(i + 1)) {
            return symbols[i];
        }
    }
    return name;
}

std::optional<std::string> value_of(const Pairs& pairs, const std::string& key) {
    const auto [first, last] = pairs.equal_range(key);
    if (first == last) {
        return std::nullopt;
    }
    const std::string& value = first->second;
    require(std::all_of(first, last, [&](const auto& pair) { return pair.second == value; }),
            "only one value for " + key);
    return value;
}

/// Returns the items of an array in any of its forms: `1 2`, `{1 2}`, `[1, 2]` or `[[1], [2]]`.
Words items_of(const std::string& array) { return split(array, " \t,[]{}"); }

Matrix cell_of(const Pairs& pairs) {
    const std::string expected = "Lattice=\"...\" with nine numbers";
    const std::string value = value_of(pairs, "lattice").value_or("");
    const Words items = items_of(value);
    require(items.size() == 9, expected);
    for (const std::string& row : split(value, "]")) {
        require(items_of(row).size() % 3 == 0, expected + ", three in each row");
    }
    Matrix cell{};
    for (std::size_t i = 0; i < items.size(); ++i) {
        cell[i / 3][i % 3] = number_in<double>(items[i], expected);
    }
    return cell;
}

/// The specification makes a frame with a `Lattice` and no `pbc` periodic in all directions.
void require_periodic(const Pairs& pairs) {
    const std::string value = value_of(pairs, "pbc").value_or("T T T");
    const Words flags = items_of(value);
    const auto is_true = [](const std::string& flag) {
        return is_one_of(flag, {"t", "true", "1"});
    };
    // In `pbc=T T F`, which lacks its quotes, the last two flags are read as keys.
    const bool one_for_all =
        flags.size() == 1 && std::ranges::none_of(pairs, [](const auto& pair) {
            return pair.second.empty() && is_one_of(pair.first, {"f", "false", "0"});
        });
    require((flags.size() == 3 || one_for_all) && std::ranges::all_of(flags, is_true),
            "a cell that is periodic in all directions, as in pbc=\"T T T\", got '" + value + "'");
}

void require_angstroms(const Pairs& pairs) {
    for (const auto& [key, value] : pairs) {
        const Words words = split(key, "_-");
        if (words.size() == 2 && is_one_of(words[1], {"unit", "units"}) &&
            is_one_of(words[0], {"length", "pos", "position", "positions", "lattice", "cell"})) {
            require(is_one_of(value, {"a", "å", "Å", "ang", "angstrom", "angstroms"}),
                    "lengths in Å, got '" + value + "'");
        }
    }
}

/// The places, counted from 0, of the fields that the program needs in each atom's line.
struct Columns {
    std::optional<std::size_t> species;
    std::optional<std::size_t> atomic_number;
    std::size_t position = 0;
    /// The number of fields. Without `Properties` it is unknown, and further fields are ignored.
    std::optional<std::size_t> count;
};

/// Reads `Properties`, which lists a name, a type and a number of fields for each column.
Columns columns_of(const Pairs& pairs) {
    const std::optional<std::string> value = value_of(pairs, "properties");
    if (!value) {
        for (const auto& [key, other] : pairs) {
            require(other.find(":R:3") == std::string::npos, "Properties in place of " + key);
        }
        return {.species = 0, .atomic_number = std::nullopt, .position = 1, .count = std::nullopt};
    }
    const std::string expected = "Properties with pos:R:3, and with species:S:1 or Z:I:1";
    const Words parts = split(lower_case(*value), ":");
    require(parts.size() % 3 == 0, expected);
    Columns columns;
    std::optional<std::size_t> position;
    std::size_t count = 0;
    for (std::size_t i = 0; i < parts.size(); i += 3) {
        const int width = number_in<int>(parts[i + 2], "a number of fields in Properties");
        require(width > 0, "a positive number of fields in Properties");
        const auto place = [&](std::optional<std::size_t>& column, int right_width) {
            require(!column && width == right_width, expected + ", each once");
            column = count;
        };
        if (parts[i] == "species") {
            place(columns.species, 1);
        } else if (parts[i] == "z") {
            place(columns.atomic_number, 1);
        } else if (is_one_of(parts[i], {"pos", "positions"})) {
            place(position, 3);
        }
        count += width;
    }
    require(position && (columns.species || columns.atomic_number), expected);
    columns.position = position.value_or(0);
    columns.count = count;
    return columns;
}

void add_atom(Structure& structure, const Words& fields, const Columns& columns) {
    const std::string expected = "a symbol and three coordinates";
    require(!columns.count || fields.size() == columns.count,
            "the " + std::to_string(columns.count.value_or(0)) +
                " fields that Properties lists, got " + std::to_string(fields.size()));
    require(fields.size() >= columns.position + 3, expected);
    const std::string symbol =
        symbol_of(fields[columns.species.value_or(columns.atomic_number.value_or(0))]);
    require(!columns.atomic_number || symbol_of(fields[*columns.atomic_number]) == symbol,
            "a Z that agrees with the species " + symbol);
    structure.symbols.push_back(symbol);
    Vector& position = structure.positions.emplace_back();
    for (std::size_t axis = 0; axis < 3; ++axis) {
        position[axis] = number_in<double>(fields[columns.position + axis], expected);
    }
}

/// Reads a line that ends with LF, CRLF or CR. Returns false at the end of the file.
bool read_line(std::istream& file, std::string& line) {
    line.clear();
    char c = 0;
    while (file.get(c) && c != '\n' && c != '\r') {
        line += c;
    }
    if (c == '\r' && file.peek() == '\n') {
        file.ignore();
    }
    return c == '\n' || c == '\r' || !line.empty();
}

/// Reads one frame, and keeps `line_number` at the line that it is reading.
Structure read_frame(std::istream& file, int& line_number) {
    std::string line;
    const auto next_line = [&] {
        ++line_number;
        if (!read_line(file, line)) {
            return false;
        }
        require(line.find('\0') == std::string::npos, "UTF-8 text, not UTF-16 or binary data");
        if (line.starts_with("\xEF\xBB\xBF")) {
            line.erase(0, 3);
        }
        return true;
    };
    // This skips blank lines, and returns no fields at the end of the file.
    const auto next_fields = [&] {
        Words fields;
        while (fields.empty() && next_line()) {
            fields = split(line, " \t");
        }
        return fields;
    };

    const Words first = next_fields();
    require(!first.empty(), "more lines");
    const int count = number_in<int>(first[0], "the number of atoms");
    require(first.size() == 1 && count > 0, "the number of atoms, alone on its line");

    require(next_line(), "more lines");
    const Pairs pairs = parse_comment_line(line);
    Structure structure;
    structure.cell = cell_of(pairs);
    require_periodic(pairs);
    require_angstroms(pairs);
    const Columns columns = columns_of(pairs);

    for (int atom = 0; atom < count; ++atom) {
        const Words fields = next_fields();
        require(!fields.empty(), "more lines");
        add_atom(structure, fields, columns);
    }
    const Words after = next_fields();
    require(after.empty() || (after.size() == 1 && split(after[0], "0123456789").empty()),
            "the end of the frame, since its number of atoms is " + std::to_string(count));
    return structure;
}

} // namespace

Structure read_xyz(const std::string& path) {
    std::ifstream file(path);
    if (!file) {
        throw std::runtime_error("cannot open " + path);
    }
    int line_number = 0;
    try {
        return read_frame(file, line_number);
    } catch (const std::invalid_argument& expected) {
        throw std::runtime_error(path + ", line " + std::to_string(line_number) + ": expected " +
                                 expected.what());
    }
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
