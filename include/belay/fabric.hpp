// The transfer service: moves bytes straight into and out of the memory of clients that need not run Belay.
// Start at fabric/service.hpp.
#pragma once

#include <belay/fabric/advertisement.hpp>
#include <belay/fabric/batch.hpp>
#include <belay/fabric/endpoint.hpp>
#include <belay/fabric/request.hpp>
#include <belay/fabric/service.hpp>
#include <belay/fabric/target.hpp>
#include <belay/fabric/transfer.hpp>
