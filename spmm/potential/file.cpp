#include "spmm/potential/file.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include <nlohmann/json.hpp>

#include "spmm/potential/errors.hpp"

namespace keyreduce::detail::potential {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr const char* metadata_key = "__metadata__";
constexpr const char* description_key = "keyreduce.potential";
constexpr const char* checksum_key = "keyreduce.crc32";

std::string text_of(const std::vector<std::int64_t>& shape) {
    std::string text;
    for (const std::int64_t size : shape) {
        text += (text.empty() ? "" : ", ") + (size < 0 ? "any" : std::to_string(size));
    }
    return '[' + text + ']';
}

/// Returns the tensor that one entry of the header places within `data`.
Tensor tensor_in(const Field& entry, std::span<const std::byte> data) {
    const std::string& dtype = entry["dtype"].text();
    entry["dtype"].require(dtype == "F32" || dtype == "F64", "be F32 or F64");
    const std::vector<Field> offsets = entry["data_offsets"].items(2, 2);
    const std::int64_t begin = offsets[0].integer(0, std::numeric_limits<std::int64_t>::max());
    const std::int64_t end = offsets[1].integer(begin, std::numeric_limits<std::int64_t>::max());
    if (end > std::ssize(data)) {
        refuse("the file is damaged: it is cut short, and ends within its tensors");
    }
    Tensor tensor{data.data() + begin, dtype == "F64", {}, 1};
    for (const Field& size : entry["shape"].items(0, 8)) {
        tensor.shape.push_back(size.integer(1, std::ssize(data) / tensor.size));
        tensor.size *= tensor.shape.back();
    }
    entry["shape"].require(tensor.size * (tensor.is_float64 ? 8 : 4) == end - begin,
                           "fill the tensor's bytes");
    return tensor;
}

bool is_finite(const Tensor& tensor) {
    bool finite = true;
    for (std::int64_t index = 0; index < tensor.size; ++index) {
        finite &= std::isfinite(tensor[index]);
    }
    return finite;
}

} // namespace

bool Field::has(const std::string& key) const { return node_->contains(key); }

Field Field::operator[](const std::string& key) const {
    if (!has(key)) {
        fail("have the key '" + key + "'");
    }
    return {node_->at(key), place_ + '.' + key, *tensors_};
}

std::vector<Field> Field::items(std::int64_t least, std::int64_t most) const {
    if (!node_->is_array() || std::ssize(*node_) < least || std::ssize(*node_) > most) {
        fail("be a list of " + std::to_string(least) + " to " + std::to_string(most) + " entries");
    }
    std::vector<Field> result;
    for (const nlohmann::json& item : *node_) {
        result.emplace_back(item, place_ + '[' + std::to_string(result.size()) + ']', *tensors_);
    }
    return result;
}

std::int64_t Field::integer(std::int64_t least, std::int64_t most) const {
    // No field is negative. One above 2^63 turns negative here, and so is refused too.
    const std::int64_t value = node_->is_number_unsigned() ? node_->get<std::int64_t>() : -1;
    if (value < least || value > most) {
        fail("be an integer from " + std::to_string(least) + " to " + std::to_string(most));
    }
    return value;
}

std::int64_t Field::index(std::size_t size) const {
    return integer(0, static_cast<std::int64_t>(size) - 1);
}

double Field::number() const {
    require(node_->is_number(), "be a number");
    return node_->get<double>();
}

bool Field::flag() const {
    require(node_->is_boolean(), "be true or false");
    return node_->get<bool>();
}

const std::string& Field::text() const {
    require(node_->is_string(), "be a string");
    return node_->get_ref<const std::string&>();
}

const Tensor& Field::tensor(const std::vector<std::int64_t>& shape) const {
    const auto found = tensors_->find(text());
    require(found != tensors_->end(), "name a tensor of the file");
    const auto fits = [](std::int64_t wanted, std::int64_t size) {
        return wanted < 0 || wanted == size;
    };
    if (!std::ranges::equal(shape, found->second.shape, fits)) {
        fail("have the shape " + text_of(shape) + ", got " + text_of(found->second.shape));
    }
    return found->second;
}

void Field::require(bool holds, const std::string& expected) const {
    if (!holds) {
        fail(expected);
    }
}

void Field::fail(const std::string& expected) const {
    refuse("the file is damaged: ", place_, " must ", expected);
}

File::File(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {
    constexpr std::size_t prefix = sizeof(std::uint64_t);
    if (bytes_.size() <= prefix || bytes_[prefix] != std::byte{'{'}) {
        refuse("the file is not a safetensors file. A checkpoint must first go through "
               "keyreduce.freeze");
    }
    std::uint64_t header_size = 0;
    std::memcpy(&header_size, bytes_.data(), prefix);
    if (header_size > bytes_.size() - prefix) {
        refuse("the file is damaged: it is cut short, and ends within its header");
    }
    const auto parse = [](const char* first, std::size_t size) {
        return nlohmann::json::parse(first, first + size, nullptr, /*allow_exceptions=*/false);
    };
    const nlohmann::json parsed =
        parse(reinterpret_cast<const char*>(bytes_.data()) + prefix, header_size);
    const Field header(parsed, "header", tensors_);
    header.require(parsed.is_object(), "be a JSON object");
    if (!header.has(metadata_key) || !header[metadata_key].has(description_key)) {
        refuse("the file holds no potential that keyreduce.freeze wrote");
    }
    const std::string& text = header[metadata_key][description_key].text();
    const std::span data = std::span(bytes_).subspan(prefix + header_size);

    // The checksum covers the description, and then the name and the bytes of each tensor, in the
    // order of the names. No version may change that, since it is checked before the version is.
    std::uint32_t checksum = crc32(std::as_bytes(std::span(text)), 0);
    std::size_t covered = 0;
    for (auto entry = parsed.begin(); entry != parsed.end(); ++entry) {
        if (const std::string& name = entry.key(); name != metadata_key) {
            const Tensor& tensor = tensors_[name] = tensor_in(header[name], data);
            const std::size_t size = tensor.size * (tensor.is_float64 ? 8 : 4);
            covered += size;
            header[name].require(covered <= data.size(), "not overlap another tensor");
            checksum = crc32({tensor.data, size}, crc32(std::as_bytes(std::span(name)), checksum));
        }
    }
    if (header[metadata_key][checksum_key].text() != std::to_string(checksum) ||
        covered != data.size()) {
        refuse("the file is damaged: its checksum does not match its contents");
    }
    description_ = std::make_unique<nlohmann::json>(parse(text.data(), text.size()));
    const std::int64_t version = description()["version"].integer(1, 1 << 30);
    if (version > format_version) {
        refuse("the file has version ", version, " of the format, and this keyreduce reads up to ",
               format_version, ". Install a newer keyreduce");
    }
    for (const auto& [name, tensor] : tensors_) {
        header[name].require(is_finite(tensor), "hold only finite numbers");
    }
}

File::~File() = default;

std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t crc) {
    // Table k holds the remainder of a byte that k zero bytes follow, so eight bytes take one step.
    static constexpr auto tables = [] {
        std::array<std::array<std::uint32_t, 256>, 8> result{};
        for (std::uint32_t byte = 0; byte < 256; ++byte) {
            std::uint32_t remainder = byte;
            for (auto& table : result) {
                for (int bit = 0; bit < 8; ++bit) {
                    remainder = (remainder >> 1U) ^ ((remainder & 1U) * 0xEDB88320U);
                }
                table[byte] = remainder;
            }
        }
        return result;
    }();
    crc = ~crc;
    for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
        std::uint64_t word = 0;
        std::memcpy(&word, bytes.data(), sizeof(word));
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (unsigned byte = 0; byte < 8; ++byte) {
            crc ^= tables[7 - byte][(word >> (8 * byte)) & 0xFFU];
        }
    }
    for (const std::byte byte : bytes) {
        crc = (crc >> 8U) ^ tables[0][(crc ^ std::to_integer<std::uint32_t>(byte)) & 0xFFU];
    }
    return ~crc;
}

} // namespace keyreduce::detail::potential
