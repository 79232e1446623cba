// Prints the name of the first GPU, or fails quietly if there is none.
#include <belay/cuda.hpp>

#include <cstdio>

int main() try {
    return std::puts(belay::cuda::devices().at(0).name.c_str()) < 0 ? 1 : 0;
} catch (const std::exception&) {
    return 1;
}
