#pragma once

#include <belay/detail/export.hpp>

#include <utility>

namespace belay::detail {

/// Links an object into one List at a time. An object joins several lists through nodes with different tags.
/// A node leaves its list when it is destroyed.
template <class Tag>
class BELAY_API ListNode {
public:
    ListNode() = default;
    ListNode(const ListNode&) = delete;
    ListNode& operator=(const ListNode&) = delete;
    ~ListNode() { unlink(); }

    bool linked() const noexcept { return next_ != nullptr; }
    ListNode* next() const noexcept { return next_; }
    void unlink() noexcept {
        if (!linked()) return;
        previous_->next_ = next_;
        next_->previous_ = previous_;
        next_ = nullptr;
    }

private:
    template <class, class>
    friend class List;

    ListNode* next_ = nullptr;
    ListNode* previous_ = nullptr;
};

/// An intrusive list, which neither allocates nor owns. The body of a range-for may unlink the element that
/// it is visiting, but no other. Where it might, splice the list into another and pop from that.
template <class T, class Tag = T>
class List {
    using Node = ListNode<Tag>;

public:
    class Iterator {
    public:
        explicit Iterator(Node* node) noexcept : node_(node), next_(node->next_) {}
        T& operator*() const noexcept { return static_cast<T&>(*node_); }
        Iterator& operator++() noexcept { return *this = Iterator(next_); }
        bool operator==(const Iterator& other) const noexcept { return node_ == other.node_; }

    private:
        Node* node_;
        Node* next_;
    };

    List() noexcept { head_.next_ = head_.previous_ = &head_; }
    List(const List&) = delete;
    List& operator=(const List&) = delete;
    ~List() {
        while (!empty()) head_.next_->unlink();
    }

    bool empty() const noexcept { return head_.next_ == &head_; }
    T& front() const noexcept { return static_cast<T&>(*head_.next_); }
    T& back() const noexcept { return static_cast<T&>(*head_.previous_); }
    Iterator begin() noexcept { return Iterator(head_.next_); }
    Iterator end() noexcept { return Iterator(&head_); }

    /// The node that comes after the last element and before the first.
    Node* sentinel() noexcept { return &head_; }

    /// Appends `element`, taking it out of any list that it is in.
    void push_back(T& element) noexcept {
        Node& node = element;
        node.unlink();
        link(node, *head_.previous_, head_);
    }
    /// For these two, `element` must be in no list.
    void push_back_unlinked(T& element) noexcept { link(element, *head_.previous_, head_); }
    void push_front(T& element) noexcept { link(element, head_, *head_.next_); }

    T& pop_front() noexcept {
        Node& node = *head_.next_;
        head_.next_ = std::exchange(node.next_, nullptr);
        head_.next_->previous_ = &head_;
        return static_cast<T&>(node);
    }

    /// Moves all of `other` to the end of this list.
    void splice(List& other) noexcept {
        if (other.empty()) return;
        other.head_.next_->previous_ = head_.previous_;
        head_.previous_->next_ = other.head_.next_;
        other.head_.previous_->next_ = &head_;
        head_.previous_ = other.head_.previous_;
        other.head_.next_ = other.head_.previous_ = &other.head_;
    }

private:
    static void link(Node& node, Node& previous, Node& next) noexcept {
        node.next_ = &next;
        node.previous_ = &previous;
        previous.next_ = next.previous_ = &node;
    }

    Node head_;
};

}  // namespace belay::detail
