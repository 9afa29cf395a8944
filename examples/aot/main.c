/* Two layers from a generated library. The program needs neither convjit nor a compiler when it runs. */
#include <stdio.h>

#include "net.h"

/* C has no arrays of no bytes. */
static _Alignas(64) char packed[NET_SLOPES_PACKED_BYTES + 1];
static _Alignas(64) union {
  char slopes[NET_SLOPES_SCRATCH_BYTES + 1], strongest[NET_STRONGEST_SCRATCH_BYTES + 1];
} scratch;

int main(void) {
  static const float sobel[] = {-1, 0, 1, -2, 0, 2, -1, 0, 1, -1, -2, -1, 0, 0, 0, 1, 2, 1};
  static float image[32 * 32], slopes[NET_SLOPES_Y_BYTES / sizeof(float)], strongest[2];
  for (int i = 0; i < 32 * 32; ++i) image[i] = i % 32 < 16 ? 0 : 1;

  int status = net_slopes_prepare(sobel, packed, &scratch, NULL, NULL);
  if (status == NET_SUCCESS) status = net_slopes(image, slopes, packed, &scratch, NULL, NULL);
  if (status == NET_SUCCESS) status = net_strongest(slopes, strongest, &scratch, NULL, NULL);
  if (status != NET_SUCCESS) return status;
  printf("with %s: %.1f to the right, %.1f downward\n", net_target(), strongest[0], strongest[1]);
  return 0;
}
