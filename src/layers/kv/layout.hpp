// Where the bytes of blocks are. Peers exchange shapes and orders of axes, and never lists of pieces.
#pragma once

#include <belay/kv/pool.hpp>

#include <span>

namespace belay::detail::kv {

using namespace belay::kv;

constexpr std::size_t max_axes = 8;
constexpr std::size_t max_type_size = 64;
/// The most blocks, and the most pieces before neighbours are merged, of one grant or transfer.
constexpr std::size_t max_pieces_of_job = std::size_t{1} << 22;

/// Some blocks of a tensor, or a part of each, as if they were packed without gaps.
struct View {
    bool operator==(const View&) const = default;
    /// Whether the same elements are in both, however they are ordered.
    bool matches(const View& other) const;
    /// As in "bfloat16[2, blocks, 16, 8, 128]".
    std::string describe() const;

    std::string type;
    std::size_t element_size = 0;
    std::size_t block_axis = 0;
    std::vector<std::size_t> shape{};  ///< Its axis of blocks has 1.
    std::vector<std::size_t> order{};  ///< The axes, from the outermost in.
};

class Layout {
public:
    /// Throws `invalid_argument` unless the tensor lies within its memory, and no two elements overlap.
    Layout(const Tensor& tensor, int block_axis);

    std::size_t blocks() const noexcept { return blocks_; }
    /// Throws `invalid_argument` for a part that the blocks do not have. `name` is what the user called it.
    View view(const std::optional<Part>& part, std::string_view name) const;

private:
    friend class Walk;

    View whole_;
    std::vector<std::size_t> strides_;
    std::size_t blocks_;
};

/// The tensors of a Pool.
struct Cache {
    std::vector<Buffer> memory;
    std::vector<Layout> layouts;
};

/// Goes through the bytes of some blocks, in the order in which a View packs them.
class Walk {
public:
    /// `packed` matches the layout's view of `part`. `blocks` are in range, and must outlive the walk.
    Walk(const Layout& layout, const std::optional<Part>& part, std::span<const std::size_t> blocks,
         const View& packed);

    /// How many are left, before neighbours are merged.
    std::size_t pieces() const noexcept { return left_; }
    std::size_t bytes() const noexcept { return left_ * piece_size_; }
    bool done() const noexcept { return left_ == 0; }
    /// Returns the next piece, with the neighbours that follow it until it has `enough` bytes.
    Range next(std::size_t enough) noexcept;

private:
    struct Axis {
        std::size_t extent, stride;
        bool counts_blocks;
        std::size_t index = 0;
    };

    std::size_t offset() const noexcept;
    void advance() noexcept;

    std::span<const std::size_t> blocks_;
    std::vector<Axis> axes_;  // The innermost comes first.
    std::size_t start_ = 0;
    std::size_t piece_size_;
    std::size_t left_ = 1;
};

/// Throws `invalid_argument` if an index is not below `limit`, or is there twice although it is a target.
void check_indices(std::span<const std::size_t> indices, std::size_t limit, bool are_targets,
                   const char* what, const char* whose);
/// Throws `too_large` beyond max_pieces_of_job.
void check_pieces(std::size_t count, const char* what);

}  // namespace belay::detail::kv
