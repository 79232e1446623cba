#pragma once

#include <belay/error.hpp>

namespace belay::test {

/// The code of the Exception that `call` throws; none if it returns.
template <class Call>
std::error_code thrown_by(Call call) {
    try {
        call();
    } catch (const Exception& exception) {
        return exception.code();
    }
    return {};
}

}  // namespace belay::test
