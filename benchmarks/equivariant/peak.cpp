// Prints how many float32 multiply-adds all threads do per second, in a loop that reads no memory.

#include <chrono>
#include <cstdio>

#ifdef __AVX512F__
constexpr int lanes = 16;
#elif defined(__AVX2__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Vector [[gnu::vector_size(lanes * sizeof(float))]] = float;

int main() {
    // This many independent sums hide the latency, and still fit in the registers.
    constexpr int count = lanes == 8 ? 12 : 24;
    constexpr long rounds = 40'000'000;
    volatile float unknown = 0.5F;
    double rate = 0;
#pragma omp parallel reduction(+ : rate)
    {
        const Vector factor = Vector{} + unknown;
        Vector sums[count];
        for (Vector& sum : sums) {
            sum = Vector{} + unknown;
        }
        const auto start = std::chrono::steady_clock::now();
        for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
            for (Vector& sum : sums) {
                sum = (sum * factor) + factor;
            }
        }
        for (const Vector& sum : sums) {
            [[maybe_unused]] volatile Vector used = sum;
        }
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        rate += static_cast<double>(rounds) * count * lanes / time.count();
    }
    std::printf("%g\n", rate);
}
