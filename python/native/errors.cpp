#include "errors.hpp"

#include "arguments.hpp"

#include <belay/testing/options.hpp>

namespace belay::python {

namespace {

constexpr auto code_names = std::to_array<std::string_view>(
    {"cancelled",     "timed_out",         "closed",           "peer_lost",    "refused",
     "unauthorized",  "incompatible_peer", "protocol_error",   "revoked",      "access_denied",
     "out_of_bounds", "misaligned",        "buffer_busy",      "too_large",    "queue_full",
     "out_of_memory", "unsupported",       "invalid_argument", "device_error", "task_failed"});
static_assert(code_names.size() == static_cast<std::size_t>(Errc::task_failed));

// These are never released, since errors are still raised while the interpreter exits.
nb::handle make_exception, simulation_failure;

void set_exception(const Error& error) {
    const nb::object exception = exception_for(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
    try {
        std::rethrow_exception(thrown);
    } catch (const Exception& exception) {
        set_exception(exception.error());
    } catch (const SimulationFailure& failure) {
        PyErr_SetString(simulation_failure.ptr(), failure.what());
    }
}

}  // namespace

nb::object exception_for(const Error& error) {
    return make_exception(code_names.at(static_cast<std::size_t>(error.code().value() - 1)),
                          str_of(error.message()), name_of(error.effect()), error.application_code());
}

void raise(const Error& error) {
    set_exception(error);
    nb::raise_python_error();
}

Error error_from(const nb::tuple& fields) {
    if (fields.size() != 4) raise_value_error("an error is its code, cause, effect and application code");
    return Error(static_cast<Errc>(index_among(code_names, fields[0], "code") + 1),
                 text(fields[1], "message"))
        .with(choice<Effect>(fields[2], "effect"))
        .with_application_code(natural<std::uint32_t>(fields[3], "application_code"));
}

void bind_errors() {
    const nb::module_ errors = nb::module_::import_("belay._errors");
    make_exception = nb::object(errors.attr("from_library")).release();
    simulation_failure = nb::object(errors.attr("SimulationFailure")).release();
    nb::register_exception_translator(translate);
}

}  // namespace belay::python
