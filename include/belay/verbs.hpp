// Raw connections, to peers that speak plain verbs and know nothing of Belay. See docs/verbs.md.
#pragma once

#include <belay/verbs/connect.hpp>
#include <belay/verbs/connection.hpp>
#include <belay/verbs/devices.hpp>
#include <belay/verbs/named_options.hpp>
#include <belay/verbs/options.hpp>
#include <belay/verbs/queue_pair.hpp>
#include <belay/worker.hpp>
