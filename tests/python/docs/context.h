/* What the manual's C and C++ examples take for granted. */
#include <convjit/convjit.h>
#include <stdio.h>
#include <stdlib.h>

enum { elements = 8 * 64 * 56 * 56 };
static float x[elements], w[elements], bias[elements], y[elements], input[elements], output[elements];
static const char* const problem = "conv input=1x8x8x8 filters=8 kernel=3";

#ifdef __cplusplus

#include <convjit/convjit.hpp>

using namespace std::chrono_literals;

static const convjit::Kernel kernel(problem);
static std::span<float> kept;

static void run_the_model() { kernel.run({.x = x, .w = w, .y = y}); }
static void report(const char* spelling, uint64_t calls, double) {
  if (kernel.problem() != spelling || calls != 1) abort();
}

#else

static cj_kernel *kernel, *forced;
static void *arguments[] = {x, w, y, NULL}, *pool;

__attribute__((constructor)) static void compile(void) { cj_compile(problem, NULL, &kernel); }

void on_my_pool(void* context, int64_t count, cj_task task, void* closure) {
  for (int64_t i = 0; i < count; ++i) task(closure, i);
}

#endif
