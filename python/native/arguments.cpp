#include "arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace belay::python {

namespace {

std::string repr_of(nb::handle value) { return nb::repr(value).c_str(); }

// An array of 64-bit integers is copied whole. Anything else, and any mistake, is left to the slow way.
bool copy_array(nb::handle array, std::size_t columns, std::vector<std::size_t>& cells) {
    Py_buffer view{};
    if (PyObject_CheckBuffer(array.ptr()) == 0) return false;
    if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
        PyErr_Clear();
        return false;
    }
    const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&view, PyBuffer_Release);
    const std::string_view format = view.format;
    if (view.itemsize != sizeof(std::size_t) || format.size() != 1 || format.find_first_of("lLqQ") != 0)
        return false;
    if (columns == 1 ? view.ndim != 1 : (view.ndim != 2 || std::cmp_not_equal(view.shape[1], columns)))
        return false;
    cells.resize(static_cast<std::size_t>(view.len / view.itemsize));
    if (!cells.empty()) std::memcpy(cells.data(), view.buf, static_cast<std::size_t>(view.len));
    return std::ranges::none_of(cells, [](std::size_t cell) { return cell > PY_SSIZE_T_MAX; });
}

// A tuple cannot change while its items are converted.
nb::tuple tuple_of(nb::handle values, std::string_view name, std::string_view expected) {
    if (nb::isinstance<nb::str>(values) || !nb::isinstance<nb::iterable>(values))
        raise_wrong_type(name, expected, values);
    return nb::tuple(values);
}

}  // namespace

void raise_wrong_type(std::string_view name, std::string_view expected, nb::handle found) {
    throw nb::type_error(
        fmt::format("{} must be {}, not {}", name, expected, nb::inst_name(found).c_str()).c_str());
}

std::uint64_t natural_up_to(std::uint64_t most, nb::handle value, std::string_view name) {
    const bool is_int = PyLong_CheckExact(value.ptr());
    if (!is_int && PyIndex_Check(value.ptr()) == 0) raise_wrong_type(name, "an integer", value);
    const nb::object index = is_int ? nb::borrow(value) : nb::steal(PyNumber_Index(value.ptr()));
    if (!index.is_valid()) nb::raise_python_error();
    const std::uint64_t number = PyLong_AsUnsignedLong(index.ptr());
    const bool overflowed = number == ~std::uint64_t{0} && PyErr_Occurred() != nullptr;
    if (!overflowed && number <= most) return number;
    PyErr_Clear();
    raise_value_error("{} must be from 0 to {}, not {}", name, most, repr_of(index));
}

std::vector<std::size_t> naturals(nb::handle values, std::string_view name, std::size_t columns) {
    std::vector<std::size_t> cells;
    if (copy_array(values, columns, cells)) return cells;
    // Iterating over a tensor would make an object of each element.
    const nb::object list = nb::hasattr(values, "tolist") ? values.attr("tolist")() : nb::borrow(values);
    const nb::tuple items = tuple_of(list, name, "a sequence");
    const std::string each = fmt::format("each of {}", name);
    const std::string cell_name = fmt::format("each number in {}", name);
    cells.clear();
    cells.reserve(items.size() * columns);
    for (const nb::handle item : items) {
        if (columns == 1) {
            cells.push_back(natural(item, each));
            continue;
        }
        const nb::tuple row = tuple_of(item, each, "a tuple of integers");
        if (row.size() != columns)
            raise_value_error("{} must have {} numbers, not {}", each, columns, row.size());
        for (const nb::handle cell : row) cells.push_back(natural(cell, cell_name));
    }
    return cells;
}

double real(nb::handle value, std::string_view name) {
    double number = 0;
    if (!nb::try_cast(value, number)) raise_wrong_type(name, "a number", value);
    if (std::isnan(number)) raise_value_error("{} must be a number, not NaN", name);
    return number;
}

Duration duration(Maybe seconds, std::string_view name) {
    constexpr double centuries = 9e9;
    const double count = seconds && !seconds->is_none() ? real(*seconds, name) : centuries;
    if (count >= centuries) return Duration::max();
    return std::chrono::round<Duration>(std::chrono::duration<double>(std::max(count, -centuries)));
}

std::optional<double> seconds_of(Duration duration) noexcept {
    if (duration == Duration::max()) return std::nullopt;
    return std::chrono::duration<double>(duration).count();
}

std::string text(nb::handle value, std::string_view name) {
    if (nb::isinstance<nb::str>(value)) return text(value.attr("encode")(), name);
    if (!nb::isinstance<nb::bytes>(value)) raise_wrong_type(name, "a str", value);
    const auto bytes = nb::borrow<nb::bytes>(value);
    return {bytes.c_str(), bytes.size()};
}

nb::object str_of(std::string_view text) {
    return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
}

std::size_t index_among(std::span<const std::string_view> names, nb::handle value, std::string_view name) {
    const auto found = std::ranges::find(names, text(value, name));
    if (found == names.end())
        raise_value_error("{} must be one of '{}', not {}", name, fmt::join(names, "', '"), repr_of(value));
    return static_cast<std::size_t>(found - names.begin());
}

LeaseOptions lease_options(const nb::tuple& terms) {
    if (terms.size() != 3) raise_value_error("the terms of a lease are its access, lifetime and path");
    return {choice<Access>(terms[0], "access"), duration(nb::handle(terms[1]), "lifetime"),
            choice<Path>(terms[2], "path")};
}

}  // namespace belay::python
