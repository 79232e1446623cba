// Belay's memory as Python's: the buffer protocol and DLPack, outwards.
#include "buffer.hpp"

#include "arguments.hpp"
#include "errors.hpp"
#include "listing.hpp"

#include <belay/cuda.hpp>

#include <nanobind/ndarray.h>

namespace belay::python {

namespace {

// Memory that abandoned work only reads can still be read.
bool is_writable_now(const Buffer& buffer) { return !buffer.busy() && !is_read_only(buffer); }

const Buffer& exported(Memory& memory) {
    if (!memory.listing) memory.listing = ensure_listed(memory.buffer);
    return memory.buffer;
}

int export_view(PyObject* self, Py_buffer* view, int flags) noexcept {
    view->obj = nullptr;
    try {
        if (!nb::inst_ready(self)) throw nb::type_error("the Buffer was never initialised");
        const Buffer& buffer = exported(*nb::inst_ptr<Memory>(self));
        const bool writes = is_writable_now(buffer);
        if (!writes && (flags & PyBUF_WRITABLE) != 0 && !is_read_only(buffer)) buffer.mutable_bytes();
        const std::span<const std::byte> bytes = buffer.bytes();
        return PyBuffer_FillInfo(view, self, const_cast<std::byte*>(bytes.data()),
                                 static_cast<Py_ssize_t>(bytes.size()), writes ? 0 : 1, flags);
    } catch (const Exception& exception) {
        try {
            raise(exception.error());
        } catch (nb::python_error& error) {
            error.restore();
        }
    } catch (const std::exception& error) {
        PyErr_SetString(PyExc_BufferError, error.what());
    }
    return -1;
}

nb::tuple dlpack_device(const Memory& memory) {
    const std::optional<int> gpu = cuda::device_of(memory.buffer);
    return nb::make_tuple(gpu ? nb::device::cuda::value : nb::device::cpu::value, gpu.value_or(0));
}

template <class Byte>
nb::object exporter(nb::handle self, Byte* first) {
    const Buffer& buffer = nb::cast<const Memory&>(self).buffer;
    const std::optional<int> gpu = cuda::device_of(buffer);
    return nb::cast(nb::ndarray<nb::array_api, Byte>(
        first, {buffer.size()}, self, {}, nb::dtype<std::uint8_t>(),
        gpu ? nb::device::cuda::value : nb::device::cpu::value, gpu.value_or(0)));
}

// The consumer's stream need not wait: finished work is visible to every kernel that is launched afterwards.
nb::object export_capsule(nb::pointer_and_handle<Memory> self, Maybe /*stream*/, Maybe max_version,
                          Maybe device, std::optional<bool> copy) {
    const Buffer buffer = exported(*self.p);
    if (copy.value_or(false) || (device && !nb::tuple(*device).equal(dlpack_device(*self.p))))
        throw nb::buffer_error("a Buffer is exported only where it is, without a copy");
    const bool on_gpu = cuda::device_of(buffer).has_value();
    const nb::object version = max_version ? nb::borrow(*max_version) : nb::none();
    nb::object array;
    if (!is_read_only(buffer)) {
        void* const first = on_gpu ? cuda::mutable_data(buffer) : buffer.mutable_bytes().data();
        array = exporter(self.h, static_cast<std::uint8_t*>(first));
    } else if (max_version && natural(version[0], "max_version") >= 1) {
        array = exporter(self.h, reinterpret_cast<const std::uint8_t*>(buffer.bytes().data()));
    } else {
        throw nb::buffer_error("the Buffer is read-only, which DLPack can say only from version 1");
    }
    return array.attr("__dlpack__")(nb::arg("max_version") = version);
}

Memory slice_of(const Memory& memory, nb::handle offset, nb::handle size) {
    const std::size_t start = natural(offset, "offset");
    return Memory(memory.buffer.slice(start, natural(size, "size")), memory.listing);
}

Memory subscript(const Memory& memory, nb::handle key) {
    if (!nb::isinstance<nb::slice>(key)) raise_wrong_type("a Buffer's index", "a slice", key);
    const auto [start, stop, step, size] = nb::borrow<nb::slice>(key).compute(memory.buffer.size());
    if (step != 1) raise_value_error("a Buffer is contiguous, so its slice cannot have a step");
    return Memory(memory.buffer.slice(static_cast<std::size_t>(start), size), memory.listing);
}

std::string describe(const Memory& memory) {
    const std::optional<int> gpu = cuda::device_of(memory.buffer);
    return fmt::format("{} bytes{}", memory.buffer.size(), gpu ? fmt::format(" on GPU {}", *gpu) : "");
}

}  // namespace

bool is_read_only(const Buffer& buffer) {
    if (cuda::device_of(buffer)) return false;
    try {
        buffer.slice(0, 0).mutable_bytes();
        return false;
    } catch (const Exception& exception) {
        return exception.code() == Errc::access_denied;
    }
}

// Python 3.11 cannot give a class the buffer protocol, so users get these two classes as they are.
void bind_buffers(nb::module_& module) {
    using namespace nb::literals;
    static std::array<PyType_Slot, 2> slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(export_view)}, {}}};

    nb::class_<Memory>(
        module, "Buffer", nb::type_slots(slots.data()), nb::is_weak_referenceable(),
        "Memory that transports can reach, from belay.allocate() or belay.adopt().\n\n"
        "It exports its bytes by the buffer protocol and DLPack. That raises `buffer_busy` while\n"
        "abandoned work may write them. Any thread may use it, with any worker.")
        .def("__len__", [](const Memory& memory) { return memory.buffer.size(); })
        .def("__bool__", [](const Memory&) { return true; })
        .def("__getitem__", subscript)
        .def("__repr__", [](const Memory& memory) { return "<belay.Buffer of " + describe(memory) + ">"; })
        .def("__dlpack__", export_capsule, nb::kw_only(), "stream"_a = nb::none(),
             "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
        .def("__dlpack_device__", dlpack_device)
        .def_prop_ro(
            "size", [](const Memory& memory) { return memory.buffer.size(); }, "In bytes.")
        .def_prop_ro(
            "readonly", [](const Memory& memory) { return is_read_only(memory.buffer); },
            "Whether it can only be sent, written from, or lent for reading.")
        .def_prop_ro(
            "device", [](const Memory& memory) { return cuda::device_of(memory.buffer); },
            "The index of its GPU, or None for host memory.")
        .def(
            "busy", [](const Memory& memory) { return memory.buffer.busy(); },
            "Whether abandoned work may still touch it.")
        .def("slice", slice_of, "offset"_a, "size"_a, "A part of the same memory, without a copy.")
        .def(
            "text",
            [](const Memory& memory) {
                const std::string_view text = memory.buffer.text();
                return nb::bytes(text.data(), text.size()).attr("decode")();
            },
            "A copy of the contents, decoded as UTF-8.");

    nb::class_<Received, Memory>(module, "Message", nb::is_final(),
                                 "A received message: a Buffer with a tag.")
        .def_ro("tag", &Received::tag, "The number that it was sent with.")
        .def("__repr__", [](const Received& message) {
            return fmt::format("<belay.Message of {} with tag {}>", describe(message), message.tag);
        });
}

}  // namespace belay::python
