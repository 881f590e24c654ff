#pragma once

// The file of a potential: safetensors, whose metadata hold a JSON description and a checksum.
// Nothing in it is trusted. Every accessor checks what it reads, and throws `std::invalid_argument`
// with the place of the fault. docs/architecture-frozen.md defines the description.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace keyreduce::detail::potential {

/// The newest version of the description. Every earlier one must stay readable.
inline constexpr std::int64_t format_version = 1;

/// A dense float32 or float64 array of finite numbers within a file.
struct Tensor {
    const std::byte* data = nullptr;
    bool is_float64 = false;
    std::vector<std::int64_t> shape;
    std::int64_t size = 0;

    double operator[](std::int64_t index) const {
        const auto load = [&]<class Stored>(Stored value) {
            std::memcpy(&value, data + (index * sizeof(value)), sizeof(value));
            return static_cast<double>(value);
        };
        return is_float64 ? load(0.0) : load(0.0F);
    }

    template <class T> std::vector<T> as() const {
        std::vector<T> values(size);
        for (std::int64_t index = 0; index < size; ++index) {
            values[index] = static_cast<T>((*this)[index]);
        }
        return values;
    }
};

using TensorsByName = std::map<std::string, Tensor>;

/// A part of the description. It must not outlive its file.
class Field {
public:
    Field(const nlohmann::json& node, std::string place, const TensorsByName& tensors)
        : node_(&node), place_(std::move(place)), tensors_(&tensors) {}

    bool has(const std::string& key) const;
    Field operator[](const std::string& key) const;
    /// Returns the entries of a list, which must be from `least` to `most` many.
    std::vector<Field> items(std::int64_t least, std::int64_t most) const;
    std::int64_t integer(std::int64_t least, std::int64_t most) const;
    /// Returns an index into a list of this `size`.
    std::int64_t index(std::size_t size) const;
    double number() const;
    bool flag() const;
    const std::string& text() const;
    /// Returns the tensor that this field names. A size of -1 in `shape` admits any size but 0.
    const Tensor& tensor(const std::vector<std::int64_t>& shape) const;

    /// Throws unless `holds`. The message says that this field "must" do what `expected` says.
    void require(bool holds, const std::string& expected) const;
    [[noreturn]] void fail(const std::string& expected) const;

private:
    const nlohmann::json* node_;
    std::string place_;
    const TensorsByName* tensors_;
};

class File {
public:
    /// Checks the container, the checksum and the version.
    explicit File(std::vector<std::byte> bytes);
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File();

    std::span<const std::byte> bytes() const { return bytes_; }
    Field description() const { return {*description_, "description", tensors_}; }

private:
    std::vector<std::byte> bytes_;
    TensorsByName tensors_;
    std::unique_ptr<nlohmann::json> description_;
};

/// Continues the CRC-32 of zlib, which starts at 0.
std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t crc);

} // namespace keyreduce::detail::potential
