/* Compiled as C, to hold the header to that language. */
#include <convjit/convjit.h>

/* Returns the dot product of two pairs, or -1. */
float dot_product_from_c(float* x, float* w) {
  float y = -1;
  void* arguments[] = {x, w, &y, NULL};
  cj_kernel* kernel = NULL;
  if (cj_compile("conv input=1x1x2 filters=1 kernel=2", NULL, &kernel) == CJ_SUCCESS) cj_run(kernel, arguments, NULL);
  cj_release(kernel);
  return y;
}
