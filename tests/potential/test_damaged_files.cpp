// Seeded damage to a stored file. Each file must be refused or must run, and the sanitizers watch
// both.

#include <cstring>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>

#include <nlohmann/json.hpp>

#include "spmm/potential/file.hpp"
#include "tests/catch.hpp"
#include "tests/potential/support.hpp"

namespace keyreduce::testing {
namespace {

using Json = nlohmann::json;
using Bytes = std::vector<std::byte>;

/// A file in parts that can be edited. `joined` gives it a right checksum again.
struct Parts {
    Json header;
    Json description;
    Bytes data;

    explicit Parts(std::span<const std::byte> file) {
        std::uint64_t size = 0;
        std::memcpy(&size, file.data(), sizeof(size));
        header = Json::parse(std::string(reinterpret_cast<const char*>(&file[8]), size));
        description = Json::parse(header["__metadata__"]["keyreduce.potential"].get<std::string>());
        header.erase("__metadata__");
        data.assign(file.begin() + 8 + static_cast<std::ptrdiff_t>(size), file.end());
    }

    std::span<std::byte> tensor(const std::string& name) {
        const Json& offsets = header[name]["data_offsets"];
        const auto first = offsets[0].get<std::size_t>();
        return std::span(data).subspan(first, offsets[1].get<std::size_t>() - first);
    }

    Bytes joined(const std::function<void(Json&)>& edit_header = {}) {
        using detail::potential::crc32;
        const std::string text = description.dump();
        std::uint32_t checksum = crc32(std::as_bytes(std::span(text)), 0);
        for (auto entry = header.begin(); entry != header.end(); ++entry) {
            checksum =
                crc32(tensor(entry.key()), crc32(std::as_bytes(std::span(entry.key())), checksum));
        }
        Json whole = header;
        if (edit_header) {
            edit_header(whole);
        }
        whole["__metadata__"] = {{"keyreduce.potential", text},
                                 {"keyreduce.crc32", std::to_string(checksum)}};
        const std::string start = whole.dump();
        const std::uint64_t size = start.size();
        Bytes file(8 + size + data.size());
        std::memcpy(file.data(), &size, 8);
        std::memcpy(&file[8], start.data(), size);
        std::memcpy(&file[8 + size], data.data(), data.size());
        return file;
    }
};

/// Changes one entry somewhere within `root`. Most changes keep its type, and so get past the
/// parser.
void damage(Json& root, std::mt19937& random) {
    Json* parent = &root;
    const auto child_of = [&](Json& node) {
        return &*std::next(node.begin(), static_cast<std::ptrdiff_t>(random() % node.size()));
    };
    Json* node = child_of(root);
    while (node->is_structured() && !node->empty() && random() % 8 != 0) {
        parent = std::exchange(node, child_of(*node));
    }
    const Json odd_ones = {nullptr, -1,          0,  0.5,  1e308,
                           1 << 14, 1ULL << 63U, "", true, Json::array()};
    const unsigned choice = random() % 8;
    if (choice == 0) {
        *node = odd_ones[random() % odd_ones.size()];
    } else if (choice == 1 && parent->is_array()) {
        parent->erase(random() % parent->size());
    } else if (node->is_number_unsigned()) {
        const auto old = node->get<std::uint64_t>();
        *node = choice < 5 ? old + (random() % 5) - 2 : random() % ((2 * old) + 2);
    } else if (choice < 5) {
        std::swap(*node, *child_of(*parent));
    } else {
        *node = Json(*child_of(*parent));
    }
}

/// Returns whether a file loads and runs. It may fail only with `std::invalid_argument`.
bool runs(const Bytes& file) {
    const Crystal crystal(2);
    const std::int64_t offsets[] = {0, 2, 3, 5};
    const std::int32_t neighbours[] = {1, 2, 3, 0, 3};
    const auto clear_ghost = [](const Potential::AtomRows& rows) {
        std::memset(rows[3], 0, rows.bytes);
    };
    try {
        const Potential::Domain domain{std::span(crystal.numbers).first(4),
                                       std::span(crystal.positions).first(4), offsets, neighbours};
        Potential::from_bytes(file, 1).compute(domain, {clear_ghost, clear_ghost});
        return true;
    } catch (const std::invalid_argument&) {
        return false;
    }
}

} // namespace

TEST_CASE("a file with a changed byte, or cut short, is refused") {
    const Potential stored = stored_potential();
    std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a failure must repeat
    for (int trial = 0; trial < KEYREDUCE_DAMAGED_FILES / 4; ++trial) {
        Bytes file(stored.bytes().begin(), stored.bytes().end());
        const std::size_t position = random() % (trial % 8 == 0 ? 16 : file.size());
        if (trial % 4 == 1) {
            file.resize(position);
        } else {
            file[position] ^= static_cast<std::byte>(1U << (random() % 8));
        }
        CAPTURE(trial, position);
        CHECK_FALSE(runs(file));
    }
}

TEST_CASE("an inconsistent file with a right checksum is refused or runs") {
    const Parts original(stored_potential(GENERATE("nequip", "mace")).bytes());
    REQUIRE(runs(Parts(original).joined()));
    std::mt19937 random(2); // NOLINT(bugprone-random-generator-seed): a failure must repeat
    int refused = 0;
    for (int trial = 0; trial < KEYREDUCE_DAMAGED_FILES; ++trial) {
        Parts parts = original;
        std::function<void(Json&)> edit_header;
        if (trial % 8 == 0) {
            edit_header = [&](Json& header) { damage(header, random); };
        } else if (trial % 8 == 1) {
            const auto chosen = static_cast<std::ptrdiff_t>(random() % parts.header.size());
            const std::span bytes = parts.tensor(std::next(parts.header.begin(), chosen).key());
            bytes[(random() % bytes.size()) | 3U] = static_cast<std::byte>(random());
        } else {
            const char* const lists[] = {"layers", "layers",    "layers",
                                         "values", "harmonics", "radial"};
            damage(trial % 8 == 2 ? parts.description : parts.description[lists[random() % 6]],
                   random);
        }
        CAPTURE(trial);
        refused += runs(parts.joined(edit_header)) ? 0 : 1;
    }
    // The damage reaches both the checks and the loops behind them.
    CHECK(refused > KEYREDUCE_DAMAGED_FILES / 4);
    CHECK(refused < KEYREDUCE_DAMAGED_FILES * 9 / 10);
}

} // namespace keyreduce::testing
