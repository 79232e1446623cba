// Chooses between standalone Asio and Boost.Asio, which differ only in their names.
#pragma once

#include <utility>  // Boost 1.74 uses this without including it.

#if defined(BELAY_USE_BOOST_ASIO) || !__has_include(<asio/version.hpp>)

#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/version.hpp>
#if BOOST_ASIO_VERSION >= 101900
#include <boost/asio/associated_cancellation_slot.hpp>
#define BELAY_ASIO_HAS_CANCELLATION 1
#endif
#define BELAY_ASIO_NAMESPACE boost::asio
#define BELAY_ASIO_FLAVOUR with_boost_asio

#else

#include <asio/associated_executor.hpp>
#include <asio/async_result.hpp>
#include <asio/dispatch.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/basic_stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/version.hpp>
#if ASIO_VERSION >= 101900
#include <asio/associated_cancellation_slot.hpp>
#define BELAY_ASIO_HAS_CANCELLATION 1
#endif
#define BELAY_ASIO_NAMESPACE asio
#define BELAY_ASIO_FLAVOUR with_standalone_asio

#endif

// Each flavour's types have a namespace of their own, so that one program may use both.
namespace belay::detail::inline BELAY_ASIO_FLAVOUR {
namespace net = ::BELAY_ASIO_NAMESPACE;
}  // namespace belay::detail::inline BELAY_ASIO_FLAVOUR
