#pragma once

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

}  // namespace belay
