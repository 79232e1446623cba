#include "layers/kv/layout.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace belay::detail::kv {

namespace {

std::size_t axis_among(std::size_t count, int axis, std::string_view name) {
    const int rank = static_cast<int>(count);
    if (axis < -rank || axis >= rank)
        raise(Errc::invalid_argument, "{} has the axis {}, but a tensor has only {} axes", name, axis, count);
    return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

// The two ends may count their blocks on different axes. The other axes correspond in order.
std::size_t corresponding(std::size_t axis, const View& from, const View& to) noexcept {
    if (axis == from.block_axis) return to.block_axis;
    const std::size_t among_others = axis > from.block_axis ? axis - 1 : axis;
    return among_others >= to.block_axis ? among_others + 1 : among_others;
}

std::vector<std::size_t> dense_strides(const Tensor& tensor) {
    std::vector<std::size_t> strides(tensor.shape.size());
    std::exclusive_scan(tensor.shape.rbegin(), tensor.shape.rend(), strides.rbegin(), tensor.element_size,
                        std::multiplies());
    return strides;
}

}  // namespace

bool View::matches(const View& other) const {
    if (type != other.type || element_size != other.element_size || shape.size() != other.shape.size())
        return false;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] != other.shape[corresponding(axis, *this, other)]) return false;
    }
    return true;
}

std::string View::describe() const {
    std::vector<std::string> extents;
    extents.reserve(shape.size());
    for (const std::size_t extent : shape)
        extents.push_back(extents.size() == block_axis ? "blocks" : std::to_string(extent));
    return fmt::format("{}[{}]", printable(type), fmt::join(extents, ", "));
}

Layout::Layout(const Tensor& tensor, int block_axis)
    : whole_{tensor.type, tensor.element_size, 0, tensor.shape,
             std::vector<std::size_t>(tensor.shape.size())},
      strides_(tensor.strides.empty() ? dense_strides(tensor) : tensor.strides) {
    const std::vector<std::size_t>& shape = tensor.shape;
    if (shape.empty() || shape.size() > max_axes || strides_.size() != shape.size())
        raise(Errc::invalid_argument, "a tensor has 1 to {} axes, and a stride for each or for none",
              max_axes);
    if (tensor.type.empty() || tensor.type.size() > max_type_size || tensor.element_size == 0)
        raise(Errc::invalid_argument, "a tensor needs a type of 1 to {} characters, and a size for it",
              max_type_size);
    if (std::ranges::count(shape, 0) != 0)
        raise(Errc::invalid_argument, "a tensor of the shape [{}] is empty", fmt::join(shape, ", "));
    whole_.block_axis = axis_among(shape.size(), block_axis, "block_axis");
    blocks_ = std::exchange(whole_.shape[whole_.block_axis], 1);

    // The stride of an axis with one index means nothing.
    std::iota(whole_.order.begin(), whole_.order.end(), 0);
    std::ranges::stable_sort(whole_.order, std::greater(),
                             [&](std::size_t axis) { return shape[axis] == 1 ? SIZE_MAX : strides_[axis]; });
    std::size_t reach = tensor.element_size;
    const std::size_t size = tensor.memory.size();
    for (auto axis = whole_.order.rbegin(); axis != whole_.order.rend() && reach <= size; ++axis) {
        const std::size_t steps = shape[*axis] - 1, stride = strides_[*axis];
        if (steps != 0 && stride < reach)
            raise(Errc::invalid_argument, "a tensor with the strides [{}] overlaps itself",
                  fmt::join(strides_, ", "));
        reach = steps != 0 && steps > (size - reach) / stride ? SIZE_MAX : reach + (steps * stride);
    }
    if (reach > size) {
        raise(Errc::invalid_argument, "a tensor of the shape [{}] does not fit in its {} bytes",
              fmt::join(shape, ", "), size);
    }
}

View Layout::view(const std::optional<Part>& part, std::string_view name) const {
    View view = whole_;
    if (!part) return view;
    const std::size_t axis = axis_among(view.shape.size(), part->axis, name);
    if (axis == view.block_axis) raise(Errc::invalid_argument, "{} is on the axis of the blocks", name);
    if (part->start >= part->stop || part->stop > view.shape[axis]) {
        raise(Errc::invalid_argument, "{} is {} to {} on axis {}, which is no part of {}", name, part->start,
              part->stop, part->axis, view.describe());
    }
    view.shape[axis] = part->stop - part->start;
    return view;
}

Walk::Walk(const Layout& layout, const std::optional<Part>& part, std::span<const std::size_t> blocks,
           const View& packed)
    : blocks_(blocks), piece_size_(packed.element_size) {
    if (part) start_ = part->start * layout.strides_[axis_among(packed.shape.size(), part->axis, {})];
    for (auto theirs = packed.order.rbegin(); theirs != packed.order.rend(); ++theirs) {
        const bool counts_blocks = *theirs == packed.block_axis;
        const std::size_t extent = counts_blocks ? blocks.size() : packed.shape[*theirs];
        const std::size_t stride = layout.strides_[corresponding(*theirs, packed, layout.whole_)];
        if (extent == 1) {
            start_ += counts_blocks ? blocks.front() * stride : 0;
        } else if (axes_.empty() && !counts_blocks && stride == piece_size_) {
            piece_size_ *= extent;
        } else {
            axes_.push_back({extent, stride, counts_blocks});
            // The callers refuse such a count, so it only must not wrap round.
            left_ = std::min(left_, max_pieces_of_job + 1) * std::min(extent, max_pieces_of_job + 1);
        }
    }
}

std::size_t Walk::offset() const noexcept {
    std::size_t offset = start_;
    for (const Axis& axis : axes_)
        offset += (axis.counts_blocks ? blocks_[axis.index] : axis.index) * axis.stride;
    return offset;
}

void Walk::advance() noexcept {
    --left_;
    for (Axis& axis : axes_) {
        if (++axis.index < axis.extent) return;
        axis.index = 0;
    }
}

Range Walk::next(std::size_t enough) noexcept {
    Range run{offset(), 0};
    do {
        run.size += piece_size_;
        advance();
    } while (!done() && run.size < enough && offset() == run.offset + run.size);
    return run;
}

void check_indices(std::span<const std::size_t> indices, std::size_t limit, bool are_targets,
                   const char* what, const char* whose) {
    std::vector<bool> seen(are_targets ? limit : 0);
    for (const std::size_t index : indices) {
        if (index >= limit)
            raise(Errc::invalid_argument, "{} {} is out of range: {} has {} blocks", what, index, whose,
                  limit);
        if (!are_targets) continue;
        if (seen[index]) raise(Errc::invalid_argument, "{} {} is given twice as a target", what, index);
        seen[index] = true;
    }
}

void check_pieces(std::size_t count, const char* what) {
    if (count > max_pieces_of_job) {
        raise(Errc::too_large, "that is more than {} {}; move fewer blocks or tensors at a time",
              max_pieces_of_job, what);
    }
}

}  // namespace belay::detail::kv
