#pragma once

#include <belay/detail/all_of.hpp>
#include <belay/operation.hpp>
#include <belay/task.hpp>

#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace belay {

namespace detail {

template <class T>
Stored<T> value_of(Operation<T>& operation) {
    if constexpr (std::is_void_v<T>) {
        std::move(operation).take().value();
        return {};
    } else {
        return std::move(operation).take().value();
    }
}

}  // namespace detail

/// Runs operations and tasks together, and gives their values in order, with an empty one for `void`. The
/// first failure cancels the rest and is thrown; that of an operation then has Effect::unknown. No value is
/// taken unless all succeed, so a receive loses nothing. Only a Task may await the result, unless it is
/// spawned. Cancelling: cancels them all.
template <class... Work>
Task<std::tuple<detail::Stored<detail::ValueOf<Work>>...>> when_all(Work... work) {
    [[maybe_unused]] detail::TaskRoot& root = co_await detail::OwnRoot();
    std::tuple<Operation<detail::ValueOf<Work>>...> operations{detail::started(root, std::move(work))...};
    detail::AllOf all;
    std::apply([&all](auto&... operation) { (all.add(operation), ...); }, operations);
    co_await all;
    co_return std::apply(
        [](auto&... operation) {
            return std::tuple<detail::Stored<detail::ValueOf<Work>>...>{detail::value_of(operation)...};
        },
        operations);
}

/// As when_all() of several, for any number of operations, or of tasks, of one type. For `void` it gives
/// nothing.
template <class Work, class T = detail::ValueOf<Work>>
Task<std::conditional_t<std::is_void_v<T>, void, std::vector<detail::Stored<T>>>> when_all(
    std::vector<Work> work) {
    detail::TaskRoot& root = co_await detail::OwnRoot();
    std::vector<Operation<T>> operations;
    operations.reserve(work.size());
    for (Work& next : work) operations.push_back(detail::started(root, std::move(next)));
    detail::AllOf all;
    for (Operation<T>& operation : operations) all.add(operation);
    co_await all;
    if constexpr (!std::is_void_v<T>) {
        std::vector<T> values;
        values.reserve(operations.size());
        for (Operation<T>& operation : operations) values.push_back(detail::value_of(operation));
        co_return values;
    }
}

}  // namespace belay
