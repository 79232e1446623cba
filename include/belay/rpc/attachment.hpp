#pragma once

#include <belay/buffer.hpp>
#include <belay/lease.hpp>

#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace belay::detail::rpc {
class Resend;
}  // namespace belay::detail::rpc

namespace belay::rpc {

/// Memory that a call lends to its handler, in Request::regions, or that a reply lends to its caller. A write
/// to it that asks to notify gives its value to the lender's Connection::notification().
class Attachment {
public:
    /// Lends all of `memory`.
    Attachment(Buffer memory, LeaseOptions options) noexcept : memory(std::move(memory)), options(options) {}
    /// Lends just `pages`, which the handler sees as one region. The list is read when the call is made,
    /// so it must last until then.
    Attachment(Buffer memory, std::span<const Range> pages, LeaseOptions options) noexcept
        : memory(std::move(memory)), pages(pages), options(options) {}
    /// Keeps a copy of a list that is a temporary.
    template <std::convertible_to<std::span<const Range>> Pages>
        requires(!std::ranges::borrowed_range<Pages>)
    Attachment(Buffer memory, Pages&& pages, LeaseOptions options) : Attachment(std::move(memory), options) {
        keep(std::forward<Pages>(pages));
    }
    /// Keeps a copy of a list that is written in double braces, as for a span.
    Attachment(Buffer memory, std::initializer_list<std::initializer_list<Range>> pages, LeaseOptions options)
        : Attachment(std::move(memory), options) {
        std::vector<Range> list;
        for (const std::initializer_list<Range>& part : pages) list.insert(list.end(), part);
        keep(list);
    }

    Buffer memory;                                ///< Kept alive until its lease is fenced.
    std::optional<std::span<const Range>> pages;  ///< Without these, all of it is lent.
    LeaseOptions options;                         ///< As for Connection::lend.

private:
    friend class Reply;
    friend class detail::rpc::Resend;

    /// Returns a copy that does not refer to the user's list.
    Attachment standalone() const {
        Attachment copy = *this;
        if (pages) copy.keep(*pages);
        return copy;
    }
    void keep(std::span<const Range> list) {
        kept_pages_ = std::make_shared<const std::vector<Range>>(list.begin(), list.end());
        pages = *kept_pages_;
    }

    std::shared_ptr<const std::vector<Range>> kept_pages_;
};

}  // namespace belay::rpc
