// Linked into UCX's example. Its server never exits, so its output would otherwise stay in its buffer.
#include <stdio.h>

__attribute__((constructor)) static void buffer_by_line(void) { setvbuf(stdout, NULL, _IOLBF, 0); }
