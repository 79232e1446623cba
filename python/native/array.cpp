// Python's memory as Belay's: the buffer protocol and DLPack, inwards.
#include "array.hpp"

#include "arguments.hpp"
#include "listing.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <bit>

namespace belay::python {

namespace {

/// Holding an export also stops a bytearray from being resized, and an mmap from being closed.
struct HeldView final : NeedsGil {
    explicit HeldView(nb::handle exporter) {
        if (PyObject_GetBuffer(exporter.ptr(), &view, PyBUF_RECORDS_RO) != 0) nb::raise_python_error();
    }
    ~HeldView() override { PyBuffer_Release(&view); }

    Py_buffer view{};
};

struct HeldTensor final : NeedsGil {
    nb::ndarray<nb::ro> tensor;
};

/// An array of any strides, with the memory from its first byte to its last.
struct Array {
    void add_axis(std::int64_t extent, std::int64_t stride) {
        if (extent < 0 || (stride < 0 && extent > 1))
            raise_value_error("the array runs backwards through its memory; pass a contiguous copy");
        shape.push_back(static_cast<std::size_t>(extent));
        strides.push_back(extent > 1 ? static_cast<std::size_t>(stride) : 0);
    }
    std::size_t reach() const noexcept {
        std::size_t last = 0;
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            if (shape[axis] == 0) return 0;
            last += (shape[axis] - 1) * strides[axis];
        }
        return last + element_size;
    }
    bool contiguous() const noexcept {
        std::size_t dense = element_size;
        for (std::size_t axis = shape.size(); axis-- > 0; dense *= shape[axis]) {
            if (shape[axis] > 1 && strides[axis] != dense) return reach() == 0;
        }
        return true;
    }

    std::size_t element_size;
    std::vector<std::size_t> shape{}, strides{};  ///< Strides are in bytes.
    Memory memory{Buffer()};
};

enum class Kind { read_only, writable, on_gpu };

Buffer adopt(const void* first, std::size_t size, Kind kind, std::shared_ptr<void> owner) {
    const std::span bytes(static_cast<std::byte*>(const_cast<void*>(first)), size);
    const auto start = reinterpret_cast<std::uintptr_t>(first);
    const bool writable = kind != Kind::read_only;
    if (Buffer known = find_listed({start, start + size}, writable)) return known;
    const Buffer whole = kind == Kind::on_gpu ? cuda::adopt(bytes.data(), size, std::move(owner))
                         : writable           ? Buffer::adopt(bytes, std::move(owner))
                                              : Buffer::adopt_read_only(bytes, std::move(owner));
    return size != 0 ? whole.with_owner(add_listing(whole, writable)) : whole;
}

// The library refuses only what it knows to be busy.
bool is_busy_unawares(const Array& array) {
    const Buffer& buffer = array.memory.buffer;
    return !buffer.busy() && std::ranges::any_of(aliases_of(AddressRange::of(buffer)), &Buffer::busy);
}

// In a format of the struct module, what stands between colons is the name of a field.
bool holds_objects(std::string_view format) noexcept {
    bool in_name = false;
    for (const char letter : format) {
        in_name = in_name != (letter == ':');
        if (letter == 'O' && !in_name) return true;
    }
    return false;
}

Array from_view(const nb::memoryview& exporter) {
    const auto held = share_without_gil<HeldView>(exporter);
    const Py_buffer& view = held->view;
    if (holds_objects(view.format))
        raise_value_error("the array holds Python objects, which mean nothing in another process");
    Array array{static_cast<std::size_t>(view.itemsize)};
    for (int axis = 0; axis < view.ndim; ++axis) array.add_axis(view.shape[axis], view.strides[axis]);
    array.memory.buffer =
        adopt(view.buf, array.reach(), view.readonly != 0 ? Kind::read_only : Kind::writable, held);
    return array;
}

Kind kind_of(const nb::ndarray<nb::ro>& tensor, bool writable) {
    switch (tensor.device_type()) {
        case nb::device::cpu::value:
        case nb::device::cuda_host::value: return writable ? Kind::writable : Kind::read_only;
        case nb::device::cuda::value:
        case nb::device::cuda_managed::value:
            if (!writable) raise_value_error("an array on a GPU has to be writable");
            return Kind::on_gpu;
        default:
            raise_value_error("the array is on DLPack's device type {}, and not in host memory or CUDA's",
                              tensor.device_type());
    }
}

Array from_capsule(const nb::capsule& capsule) {
    const auto held = share_without_gil<HeldTensor>();
    nb::ndarray<> mutable_tensor;
    const bool writable = nb::try_cast(capsule, mutable_tensor, false);
    if (writable) held->tensor = nb::ndarray<nb::ro>(mutable_tensor);
    if (!writable && !nb::try_cast(capsule, held->tensor, false))
        raise_value_error("the capsule is not one of DLPack, or has been used");
    const nb::ndarray<nb::ro>& tensor = held->tensor;
    const unsigned bits = tensor.dtype().bits * tensor.dtype().lanes;
    if (bits == 0 || bits % 8 != 0)
        raise_value_error("the array's elements have {} bits; view it as bytes first", bits);
    Array array{bits / 8};
    for (std::size_t axis = 0; axis < tensor.ndim(); ++axis)
        array.add_axis(static_cast<std::int64_t>(tensor.shape(axis)), tensor.stride(axis) * (bits / 8));
    array.memory.buffer = adopt(tensor.data(), array.reach(), kind_of(tensor, writable), held);
    return array;
}

nb::list list_gpus() {
    std::vector<cuda::Device> devices;
    {
        const WithoutGil driver_may_start;
        devices = cuda::devices();
    }
    nb::list all;
    for (const cuda::Device& device : devices) {
        all.append(nb::make_tuple(device.index, device.name, device.pci_address, device.memory,
                                  device.gpudirect, device.dma_buf));
    }
    return all;
}

Memory allocate_on_gpu(nb::handle size, nb::handle device) {
    const std::size_t bytes = natural(size, "size");
    const int index = natural<int>(device, "device");
    Buffer buffer;
    {
        const WithoutGil driver_may_start;
        buffer = cuda::allocate(bytes, index);
    }
    return listed(std::move(buffer));
}

}  // namespace

Memory listed(Buffer buffer) {
    std::shared_ptr<Listing> listing = ensure_listed(buffer);
    return Memory(std::move(buffer), std::move(listing));
}

CUstream_st* stream_at(nb::handle address) {
    return std::bit_cast<CUstream_st*>(natural<std::uintptr_t>(address, "stream"));
}

void bind_arrays(nb::module_& module) {
    nb::class_<Array>(module, "Array", nb::is_final())
        .def_static("from_view", from_view)
        .def_static("from_capsule", from_capsule)
        .def_ro("element_size", &Array::element_size)
        .def_ro("shape", &Array::shape)
        .def_ro("strides", &Array::strides)
        .def_prop_ro("busy_unawares", is_busy_unawares)
        .def_prop_ro("contiguous", &Array::contiguous)
        .def_prop_ro("buffer", [](const Array& array) { return array.memory; });

    module.def("list_gpus", list_gpus);
    module.def("allocate_on_gpu", allocate_on_gpu);
    module.def("after_stream", [](const Memory& memory, nb::handle stream) {
        return Memory(cuda::after_stream(memory.buffer, stream_at(stream)), memory.listing);
    });
}

}  // namespace belay::python
