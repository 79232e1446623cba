#pragma once

// Everything else in the shared library is hidden.
#define BELAY_API [[gnu::visibility("default")]]
