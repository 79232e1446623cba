// One part of a connection on its own: no session, no other part, and no peer but the test.
#pragma once

#include "base/mapping.hpp"
#include "connection/context.hpp"
#include "manual_rail.hpp"
#include "memory/storage.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

namespace belay::detail {

/// A GPU that a NIC can reach, and that nothing is to ask for anything.
class BystandingGpu final : public Gpu {
public:
    BystandingGpu() noexcept : Gpu(Vendor::nvidia, 0, NicAccess::ordered) {}

private:
    GpuAllocation allocation_at(VirtualAddress /*address*/) override { std::abort(); }
    SharedAllocation share(const GpuAllocation& /*allocation*/) override { std::abort(); }
    std::shared_ptr<const MemoryRange> map(const SharedAllocation& /*shared*/,
                                           std::size_t /*size*/) override {
        std::abort();
    }
    DmaBuf dma_buf(MemoryRange /*memory*/) noexcept override { std::abort(); }
    void flush_nic_writes() override { std::abort(); }
    std::unique_ptr<GpuStream> make_stream() override { std::abort(); }
    Bytes allocate_pinned(std::size_t /*size*/) override { std::abort(); }
};

class PartTest : public testing::Test {
protected:
    struct Frame {
        wire::Kind kind() const { return wire::parse<wire::Kind>(head); }

        std::vector<std::byte> head;
        std::string payload;
    };

    class RecordingLink final : public Link {
    public:
        RecordingLink() { limits_ = {.max_payload = 64, .max_copied_payload = 64}; }
        void start(LinkEvents& /*events*/) override {}
        void stop() noexcept override {}
        void send(ConstBytes head, std::span<const Piece> payload) override {
            Frame& frame = frames.emplace_back(Frame{{head.begin(), head.end()}, {}});
            for (const Piece& piece : payload)
                frame.payload.append(reinterpret_cast<const char*>(piece.data), piece.size);
        }

        std::vector<Frame> frames;
    };

    class LoneContext final : public Context {
    public:
        LoneContext(Host& host, Link& link, std::uint64_t abilities = wire::our_abilities)
            : Context(host, link, {}, abilities) {}
        void pump() noexcept override {
            while (step && step()) {
            }
        }

        std::function<bool()> step;
    };

    ~PartTest() override {
        context->step = nullptr;
        host->close();
    }

    /// Returns memory that faults if the processor touches it.
    static Buffer device_memory() {
        auto mapping = std::make_shared<Mapping>(Mapping::anonymous(page_size()));
        EXPECT_EQ(mprotect(mapping->bytes().data(), page_size(), PROT_NONE), 0);
        static BystandingGpu gpu;
        return adopt_memory(mapping->bytes().first(256), &gpu, true, mapping);
    }
    Buffer host_memory(std::size_t size = 256) { return host->pool().allocate(size, Pool::Fill::zero); }

    template <class T>
    static Error error_of(Operation<T>& operation) {
        return std::move(operation).take().error();
    }

    RecordingLink link;
    Ref<Host> host{new Host({})};
    Ref<LoneContext> context{new LoneContext(*host, link)};
};

}  // namespace belay::detail
