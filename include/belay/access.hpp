#pragma once

#include <belay/detail/export.hpp>

#include <string_view>

namespace belay {

/// What a peer may do with lent memory.
enum class Access {
    read,        ///< Connection::read.
    write,       ///< Connection::write.
    read_write,  ///< Both.
    all,         ///< Both, and atomics.
};

/// How one-sided operations reach lent memory.
enum class Path {
    automatic,  ///< Native where the transport offers it, and checked elsewhere.
    checked,    ///< As frames that the owner's worker validates and places.
    native,     ///< By the transport itself, with no work from the owner; `unsupported` where it cannot.
};

/// What shuts a peer out of memory when its lease ends. docs/guarantees.md gives the cost of each.
enum class Fence {
    owner,         ///< The path is checked, so the owner's worker just stops.
    gate,          ///< A shared word that guards each of the peer's copies is closed.
    window,        ///< A memory window is invalidated.
    registration,  ///< The lease's own registration is undone.
    shared_key,    ///< The key stays, so it takes the peer's answer, or else the end of the connection.
};

/// The enumerator's name, with a space for an underscore.
BELAY_API std::string_view to_string(Fence fence) noexcept;

}  // namespace belay
