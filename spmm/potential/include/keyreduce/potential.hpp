#pragma once

// A frozen interatomic potential, from a file that `keyreduce.freeze` wrote. Link the CMake target
// keyreduce::runtime, which needs neither torch nor Python.
//
// Units are those of the model, usually eV and Å. Bad input, a damaged file and a system that is
// too large for the memory throw `std::invalid_argument`, whose message names the cause.

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace keyreduce {

/// Copies share the model. Several threads may call `compute` at once. The results have the same
/// bits on every run and for every number of threads.
class __attribute__((visibility("default"))) Potential {
public:
    using Vector = std::array<double, 3>;
    using Matrix = std::array<Vector, 3>;

    enum class Dtype : std::uint8_t { float32, float64 };

    /// A whole system, whose neighbours the potential finds itself.
    struct Structure {
        /// The atomic number and the position of each atom. Atoms may lie outside the cell.
        std::span<const std::int32_t> numbers;
        std::span<const Vector> positions;
        /// The rows are the cell's vectors. Those of directions that are not periodic may be zero.
        Matrix cell{};
        std::array<bool, 3> pbc{};
    };

    /// The atoms of an engine that has its own neighbour list. The local atoms come first. They are
    /// followed by the *ghosts*: copies of periodic images, or of the atoms of other processes.
    struct Domain {
        /// These two hold the local atoms and the ghosts.
        std::span<const std::int32_t> numbers;
        std::span<const Vector> positions;
        /// The neighbours of the local atom i are `neighbours[offsets[i]]` up to
        /// `neighbours[offsets[i + 1]]`. So `offsets` has one more entry than there are local
        /// atoms. The list is full: each atom has all others within the cutoff. Farther ones are
        /// ignored.
        std::span<const std::int64_t> offsets;
        std::span<const std::int32_t> neighbours;
        /// An engine without ghosts may give a cell shift for each entry of `neighbours`. The
        /// vector from i to its neighbour j is then `positions[j] - positions[i] + shift · cell`.
        std::span<const std::array<std::int32_t, 3>> shifts{};
        Matrix cell{};
    };

    /// One row of numbers of the potential's `dtype` for each atom of a `Domain`.
    struct AtomRows {
        std::byte* data;
        std::size_t stride;
        const std::int32_t* row_of_atom;
        /// The length of a row. It is a multiple of 64, and is the same on every processor.
        std::size_t bytes;

        std::byte* operator[](std::size_t atom) const {
            return data + (stride * row_of_atom[atom]);
        }
    };

    /// How an engine exchanges rows between layers. `compute` calls these on its own thread. The
    /// calls and their order depend only on the potential, so they match in all processes, even in
    /// one without atoms.
    struct GhostExchange {
        /// Must overwrite the row of each ghost with that of its owner.
        std::function<void(const AtomRows&)> forward;
        /// Must add the row of each ghost to that of its owner.
        std::function<void(const AtomRows&)> reverse;
    };

    /// A long call runs this on its own thread about 20 times a second. Throwing stops the call.
    using Poll = std::function<void()>;

    struct Result {
        /// This is the sum of `energies`, which has one entry per local atom.
        double energy = 0;
        std::vector<double> energies;
        /// These two have an entry for each ghost too, which the engine adds to the ghost's owner.
        std::vector<Vector> forces;
        /// `virials[j][a][b] = -Σ_i d[a] · ∂energy/∂d[b]`, over the vectors d from the atoms i to
        /// their neighbour j. It is not symmetric. The heat flux is `Σ_j virials[j] · velocity[j]`,
        /// plus the energy that the atoms carry along.
        std::vector<Matrix> virials;
        /// This is the sum of `virials`.
        Matrix virial{};
        /// This is `-virial / volume`, as xx, yy, zz, yz, xz and xy. It is zero if the cell has no
        /// volume.
        std::array<double, 6> stress{};
    };

    /// Reads and checks a file. With 0 `threads`, OpenMP chooses, which follows `OMP_NUM_THREADS`.
    static Potential load(const std::filesystem::path& path, int threads = 0);
    /// Does the same for the contents of a file, which it copies.
    static Potential from_bytes(std::span<const std::byte> bytes, int threads = 0);

    /// Returns the contents of the file.
    std::span<const std::byte> bytes() const;
    /// Returns the largest distance at which two of its elements are neighbours.
    double cutoff() const;
    /// Returns the atomic numbers that it knows, in ascending order.
    std::span<const std::int32_t> elements() const;
    Dtype dtype() const;
    /// Returns a line that describes the model that was frozen.
    const std::string& origin() const;
    /// Returns `AtomRows::bytes` for each forward exchange of a call. The reverse ones mirror them.
    std::vector<std::size_t> exchanged_bytes() const;

    /// The neighbour list and the scratch memory are kept for the next call.
    Result compute(const Structure& structure, const Poll& poll = {}) const;
    /// One cutoff of ghosts is enough. `exchange` may be empty only if there are no ghosts.
    Result compute(const Domain& domain, const GhostExchange& exchange,
                   const Poll& poll = {}) const;

private:
    struct State;
    explicit Potential(std::shared_ptr<State> state);

    std::shared_ptr<State> state_;
};

} // namespace keyreduce
