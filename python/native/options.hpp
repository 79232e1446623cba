#pragma once

#include "arguments.hpp"

#include <map>
#include <set>

namespace belay::python {

/// Reads keyword arguments into the fields of a struct, which keep their defaults otherwise.
class Keywords {
public:
    explicit Keywords(const nb::dict& given);

    template <class T>
    void read(const std::string& name, T& field) {
        known_.insert(name);
        const auto entry = given_.find(name);
        if (entry == given_.end()) return;
        const nb::handle value = entry->second;
        if constexpr (std::is_enum_v<T>) {
            field = choice<T>(value, name);
        } else {
            convert(value, name, field);
        }
    }
    /// Raises TypeError if any was not read.
    void finish() const;

private:
    static void convert(nb::handle value, const std::string& name, std::size_t& field);
    static void convert(nb::handle value, const std::string& name, bool& field);
    static void convert(nb::handle value, const std::string& name, double& field);
    static void convert(nb::handle value, const std::string& name, Duration& field);
    static void convert(nb::handle value, const std::string& name, std::string& field);
    static void convert(nb::handle value, const std::string& name, std::map<std::string, std::string>& field);

    std::map<std::string, nb::object> given_;
    std::set<std::string> known_;
};

/// Reads a worker's options, among which those of a transport have names such as "shm.ring_size".
Options worker_options(Keywords& keywords);

}  // namespace belay::python
