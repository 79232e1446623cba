#pragma once

#include "files/directory.hpp"
#include "files/payload.hpp"
#include "folder/unpacker.hpp"

#include <string>

namespace belay::cli {

/// A folder that is built in a hidden one, and appears in `parent` only when it is committed.
class OutputFolder final : public Sink {
public:
    OutputFolder(Directory parent, std::string name, const Description& folder, PermissionRule rule);

    std::size_t write(std::span<const std::byte> bytes) override;
    void sync() override { unpacker_.sync(); }
    void commit() override;

private:
    /// Makes the hidden folder, and removes it with whatever is left in it.
    class Staging {
    public:
        Staging(const Directory& parent, const std::string& label);
        Staging(const Staging&) = delete;
        Staging& operator=(const Staging&) = delete;
        ~Staging();

        const std::string& name() const noexcept { return name_; }
        void keep() noexcept { kept_ = true; }

    private:
        const Directory& parent_;
        std::string name_;
        bool kept_ = false;
    };

    Directory parent_;
    std::string name_;
    Staging staging_;
    Directory staged_;
    Unpacker unpacker_;
};

}  // namespace belay::cli
