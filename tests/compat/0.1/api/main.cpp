// Every public header is still there. asio.cpp has the one that needs Asio.
#include <belay/access.hpp>
#include <belay/belay.hpp>
#include <belay/buffer.hpp>
#include <belay/connection.hpp>
#include <belay/diagnostics.hpp>
#include <belay/duration.hpp>
#include <belay/error.hpp>
#include <belay/fabric.hpp>
#include <belay/fabric/advertisement.hpp>
#include <belay/fabric/batch.hpp>
#include <belay/fabric/endpoint.hpp>
#include <belay/fabric/request.hpp>
#include <belay/fabric/service.hpp>
#include <belay/fabric/target.hpp>
#include <belay/fabric/transfer.hpp>
#include <belay/first_of.hpp>
#include <belay/lease.hpp>
#include <belay/listener.hpp>
#include <belay/log.hpp>
#include <belay/message.hpp>
#include <belay/operation.hpp>
#include <belay/options.hpp>
#include <belay/promise.hpp>
#include <belay/result.hpp>
#include <belay/rpc.hpp>
#include <belay/rpc/client.hpp>
#include <belay/rpc/handler.hpp>
#include <belay/rpc/server.hpp>
#include <belay/rpc/server_group.hpp>
#include <belay/stats.hpp>
#include <belay/stream.hpp>
#include <belay/task.hpp>
#include <belay/task_group.hpp>
#include <belay/testing.hpp>
#include <belay/testing/options.hpp>
#include <belay/verbs.hpp>
#include <belay/verbs/connect.hpp>
#include <belay/verbs/connection.hpp>
#include <belay/verbs/devices.hpp>
#include <belay/verbs/options.hpp>
#include <belay/verbs/queue_pair.hpp>
#include <belay/version.hpp>
#include <belay/worker.hpp>
#include <belay/worker_ref.hpp>

#include "check.hpp"

int main() {
    api::check_core();
    api::check_behaviour();
    api::check_layers();
    api::check_verbs();
    api::check_fabric();
}
