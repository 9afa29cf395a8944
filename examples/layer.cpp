// One layer through the C++ API: compile it, prepare its filter once, and run it.
#include <convjit/convjit.hpp>
#include <iostream>
#include <vector>

int main() try {
  const convjit::Kernel kernel({.input = {1, 64, 56, 56},
                                .filters = 64,
                                .kernel = 3,
                                .pad = 1,
                                .layout = convjit::Layout::nhwc,
                                .act = convjit::Activation::relu,
                                .constant_filter = true});

  const std::vector<float> x(kernel.bytes("x") / sizeof(float), 1.0F);
  const std::vector<float> w(kernel.bytes("w") / sizeof(float), 0.5F);
  std::vector<float> y(kernel.bytes("y") / sizeof(float));

  const convjit::Buffer packed = kernel.prepare({.w = w.data()});
  kernel.run({.x = x.data(), .y = y.data(), .packed = packed.data()});

  // A corner sees 2 x 2 pixels of 64 channels.
  std::cout << "the first output is " << y[0] << ", by " << kernel.schedule() << '\n';
  return y[0] > 127.99F && y[0] < 128.01F ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
