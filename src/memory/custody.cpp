#include "memory/custody.hpp"

#include <utility>

namespace belay::detail {

[[gnu::tls_model("initial-exec")]] thread_local constinit List<CustodyObserver>* custody_observers = nullptr;

CustodyObserver::CustodyObserver() {
    if (custody_observers == nullptr) custody_observers = new List<CustodyObserver>;
    custody_observers->push_back(*this);
}

CustodyObserver::~CustodyObserver() {
    unlink();
    if (custody_observers != nullptr && custody_observers->empty()) {
        delete std::exchange(custody_observers, nullptr);
    }
}

}  // namespace belay::detail
