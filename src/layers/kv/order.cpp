#include "layers/kv/order.hpp"

#include "base/failure.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

namespace belay::detail::kv {

namespace {

enum OrderFlag : std::uint64_t { writes = 1, claims = 2, all_tensors = 4, has_positions = 8, has_part = 16 };
constexpr std::uint64_t every_flag = 31;
constexpr std::size_t word_size = sizeof(std::uint64_t);

void append_bytes(std::vector<std::uint64_t>& words, ConstBytes bytes) {
    const std::size_t start = words.size();
    words.resize(start + (round_up(bytes.size(), word_size) / word_size));
    std::memcpy(&words[start], bytes.data(), bytes.size());
}

class WordReader {
public:
    explicit WordReader(ConstBytes body) noexcept : rest_(body) {}

    static void require(bool condition) {
        if (!condition) raise(Errc::protocol_error, "the transfer's request is malformed");
    }

    ConstBytes bytes(std::size_t size) {
        const std::size_t padded = round_up(size, word_size);
        require(padded <= rest_.size());
        return std::exchange(rest_, rest_.subspan(padded)).first(size);
    }
    std::size_t number(std::size_t most = SIZE_MAX) {
        const auto value = load_unaligned<std::uint64_t>(bytes(word_size).data());
        require(value <= most);
        return value;
    }
    std::vector<std::size_t> numbers(std::size_t count) {
        require(count <= rest_.size() / word_size);
        std::vector<std::size_t> values(count);
        for (std::size_t& value : values) value = number();
        return values;
    }
    bool done() const noexcept { return rest_.empty(); }

private:
    ConstBytes rest_;
};

View decode_view(WordReader& reader) {
    const ConstBytes type = reader.bytes(reader.number(max_type_size));
    View view{{reinterpret_cast<const char*>(type.data()), type.size()}, reader.number()};
    const std::size_t axes = reader.number(max_axes);
    view.block_axis = reader.number();
    view.shape = reader.numbers(axes);
    view.order = reader.numbers(axes);
    WordReader::require(view.block_axis < axes);
    for (std::size_t axis = 0; axis < axes; ++axis)
        WordReader::require(std::ranges::count(view.order, axis) == 1);
    return view;
}

}  // namespace

std::vector<std::uint64_t> encode(const Order& order) {
    const auto flag = [](bool set, OrderFlag bit) { return set ? std::uint64_t{bit} : 0; };
    std::vector<std::uint64_t> words;
    append_bytes(words, bytes_of(order.id));
    words.push_back(flag(order.writes, writes) | flag(order.claims, claims) |
                    flag(order.all_tensors, all_tensors) | flag(order.positions.has_value(), has_positions) |
                    flag(order.part.has_value(), has_part));
    words.insert(words.end(), {order.blocks, order.first_tensor, order.first_lent});
    if (order.positions) words.insert(words.end(), order.positions->begin(), order.positions->end());
    if (order.part)
        words.insert(words.end(),
                     {static_cast<std::uint32_t>(order.part->axis), order.part->start, order.part->stop});
    for (auto view = order.views.begin(); view != order.views.end();) {
        const auto unlike =
            std::find_if(view, order.views.end(), [&](const View& other) { return other != *view; });
        words.insert(words.end(), {static_cast<std::uint64_t>(unlike - view), view->type.size()});
        append_bytes(words, std::as_bytes(std::span(view->type)));
        words.insert(words.end(), {view->element_size, view->shape.size(), view->block_axis});
        words.insert(words.end(), view->shape.begin(), view->shape.end());
        words.insert(words.end(), view->order.begin(), view->order.end());
        view = unlike;
    }
    return words;
}

GrantId grant_named_by(ConstBytes body) {
    return load_unaligned<GrantId>(WordReader(body).bytes(sizeof(GrantId)).data());
}

Order decode_order(ConstBytes body) {
    WordReader reader(body);
    Order order{load_unaligned<GrantId>(reader.bytes(sizeof(GrantId)).data())};
    const std::uint64_t flags = reader.number(every_flag);
    order.writes = (flags & writes) != 0;
    order.claims = (flags & claims) != 0;
    order.all_tensors = (flags & all_tensors) != 0;
    order.blocks = reader.number(max_pieces_of_job);
    order.first_tensor = reader.number(max_tensors);
    order.first_lent = reader.number(max_tensors);
    if ((flags & has_positions) != 0) order.positions = reader.numbers(order.blocks);
    if ((flags & has_part) != 0) {
        const auto axis = static_cast<int>(reader.number(std::numeric_limits<std::uint32_t>::max()));
        order.part = Part{axis, reader.number(), reader.number()};
    }
    while (!reader.done()) {
        const std::size_t repeats = reader.number(max_tensors - order.views.size());
        order.views.insert(order.views.end(), repeats, decode_view(reader));
    }
    return order;
}

std::size_t fingerprint_of_target(const Order& order) {
    std::vector<std::uint64_t> words = encode({.blocks = order.blocks,
                                               .positions = order.positions,
                                               .part = order.part,
                                               .first_tensor = order.first_tensor});
    words.push_back(order.views.size());
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(words.data()), words.size() * word_size});
}

}  // namespace belay::detail::kv
