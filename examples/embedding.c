/* One layer through the C API: compile it, prepare its filter once, and run it with scratch of our own. */
#include <convjit/convjit.h>
#include <stdio.h>
#include <stdlib.h>

enum { most_arguments = 8 };

static int report(void) {
  (void)fprintf(stderr, "%s\n", cj_last_error());
  return EXIT_FAILURE;
}

static int run(const cj_kernel* kernel, void** arguments) {
  for (int i = 0; i < cj_argument_count(kernel); ++i) {
    const size_t bytes = cj_argument_bytes(kernel, i);
    arguments[i] = aligned_alloc(64, (bytes / 64 + 1) * 64);
    if (!arguments[i]) return EXIT_FAILURE;
    const cj_role role = cj_argument_role(kernel, i);
    if (role != CJ_ROLE_INPUT && role != CJ_ROLE_CONSTANT) continue;
    for (size_t j = 0; j < bytes / sizeof(float); ++j) ((float*)arguments[i])[j] = 0.5F;
  }
  if (cj_prepare(kernel, arguments, NULL) != CJ_SUCCESS || cj_run(kernel, arguments, NULL) != CJ_SUCCESS)
    return report();

  /* A corner sees 2 x 2 pixels of 32 channels, and the bias. */
  const float* y = arguments[cj_argument_index(kernel, "y")];
  printf("the first output is %.1f\n", y[0]);
  return EXIT_SUCCESS;
}

int main(void) {
  cj_kernel* kernel = NULL;
  if (cj_compile("conv input=1x32x28x28 filters=64 kernel=3 pad=1 bias=1 act=relu w.constant=1", NULL, &kernel) !=
      CJ_SUCCESS)
    return report();
  void* arguments[most_arguments] = {NULL};
  const int status = run(kernel, arguments);
  for (int i = 0; i < most_arguments; ++i) free(arguments[i]);
  cj_release(kernel);
  return status;
}
