#include "support/simulated_program.hpp"

#include <gtest/gtest.h>

#include <csignal>

namespace belay::test {

namespace {

Task<> run_to_exit(Task<> body, std::optional<int>& status) {
    try {
        co_await std::move(body);
        status = 0;
    } catch (const std::exception& exception) {
        // A process that was killed would not have seen its operations fail.
        if (status) co_return;
        ADD_FAILURE() << "in the simulated program: " << exception.what();
        status = 1;
    }
}

}  // namespace

SimulatedProgram::SimulatedProgram(const Options& options, const std::string& address, Body body)
    : simulation_(*options.simulation), body_(std::move(body)), worker_(std::in_place, options) {
    Listener door = worker_->listen(address);
    address_ = door.address();
    task_ = worker_->spawn(run_to_exit(body_(*worker_, std::move(door)), status_));
}

SimulatedProgram::~SimulatedProgram() { kill(); }

void SimulatedProgram::kill() {
    if (worker_) simulation_.kill(*worker_);
    if (!status_) status_ = 128 + SIGKILL;
}

void SimulatedProgram::stop() {
    if (worker_) simulation_.stall(*worker_);
}

void SimulatedProgram::resume() {
    if (worker_) simulation_.resume(*worker_);
}

std::optional<int> SimulatedProgram::status() const {
    if (status_) worker_.reset();
    return status_;
}

}  // namespace belay::test
