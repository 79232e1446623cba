// Moves the blocks of KV caches between processes, and never into a reused block. docs/kv.md is its manual.
#pragma once

#include <belay/kv/engine.hpp>
#include <belay/kv/job.hpp>
#include <belay/kv/pool.hpp>
#include <belay/kv/stats.hpp>
