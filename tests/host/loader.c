/* A host that loads the library as a plugin, uses it on two threads, and unloads it while both are alive. */
#include <convjit/convjit.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define FIND(name) ((__typeof__(name)*)dlsym(library, #name))

static void* library;
static pthread_barrier_t barrier;

static void convolve(void) {
  enum { elements = 32 * 32 * 32 };
  static float ones[elements], y[elements];
  for (int i = 0; i < elements; ++i) ones[i] = 1;
  y[0] = 0;
  cj_kernel* kernel = NULL;
  void* arguments[] = {ones, ones, y, NULL};
  if (FIND(cj_compile)("conv input=1x32x32x32 filters=32 kernel=3 math=strict", "threads=2", &kernel) != CJ_SUCCESS ||
      FIND(cj_run)(kernel, arguments, NULL) != CJ_SUCCESS || y[0] != 32 * 9)
    exit(1);
  FIND(cj_release)(kernel);
}

static void* outlive(void* unused) {
  convolve();
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  return unused;
}

int main(int count, char** words) {
  pthread_barrier_init(&barrier, NULL, 2);
  for (int round = 0; round < 5; ++round) {
    library = dlopen(words[count - 1], RTLD_NOW);
    pthread_t other;
    if (!library || pthread_create(&other, NULL, outlive, NULL) != 0) return 2;
    pthread_barrier_wait(&barrier);
    convolve();
    if (dlclose(library) != 0) return 3;
    usleep(10000);
    pthread_barrier_wait(&barrier);
    pthread_join(other, NULL);
  }
  return 0;
}
