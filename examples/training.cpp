// Trains a small network to tell horizontal strokes from vertical and diagonal ones:
// convolution, ReLU, max pooling, convolution, global average, softmax.
// Its tensors live in workspaces, which allocate only in the first step.
#include <algorithm>
#include <array>
#include <cmath>
#include <convjit/convjit.hpp>
#include <iostream>
#include <random>

namespace {

using namespace convjit;
using Floats = std::span<float>;
constexpr std::int64_t batch = 32, side = 12, features = 16, classes = 3;
using Labels = std::array<std::int64_t, batch>;

template <class Layer>
Kernel compile(Layer layer, Pass pass) {
  layer.pass = pass;
  layer.layout = Layout::nhwc;
  return Kernel(layer);
}

Floats floats(Workspace& workspace, const Kernel& kernel, const char* argument) {
  return workspace.allocate<float>(kernel.bytes(argument) / sizeof(float));
}

/// One stroke on noise in each image. Returns the classes.
Labels draw(Floats images, std::mt19937& random) {
  std::normal_distribution<float> noise(0, 0.2F);
  for (float& pixel : images) pixel = noise(random);
  Labels labels{};
  std::uniform_int_distribution<std::int64_t> place(0, side - 6), kind(0, classes - 1);
  for (std::int64_t n = 0; n < batch; ++n) {
    labels[n] = kind(random);
    const std::int64_t row = place(random), column = place(random);
    const std::int64_t step = (labels[n] == 0 ? 0 : side) + (labels[n] == 1 ? 0 : 1);
    for (std::int64_t i = 0; i < 6; ++i) images[(n * side + row) * side + column + i * step] += 1;
  }
  return labels;
}

/// Replaces the scores with the loss's gradient, and returns the share of images whose own class scores best.
double softmax_gradient(Floats scores, const Labels& labels) {
  double right = 0;
  for (std::int64_t n = 0; n < batch; ++n) {
    const Floats row = scores.subspan(n * classes, classes);
    const float best = std::ranges::max(row);
    right += row[labels[n]] == best ? 1 : 0;
    float sum = 0;
    for (float& score : row) sum += score = std::exp(score - best);
    for (float& score : row) score /= sum;
    row[labels[n]] -= 1;
  }
  return right / batch;
}

void descend(Floats parameters, Floats gradient) {
  for (std::size_t i = 0; i < parameters.size(); ++i) parameters[i] -= 0.5F / batch * gradient[i];
}

}  // namespace

int main() try {
  const Conv first{.input = {batch, 1, side, side}, .filters = features, .kernel = 3, .pad = 1, .bias = true};
  const Pool shrink{
      .kind = Pooling::max, .input = {batch, features, side, side}, .kernel = 2, .indices = Indices::compact};
  const Conv second{.input = {batch, features, side / 2, side / 2}, .filters = classes, .kernel = 3, .pad = 1};
  const Pool mean{.kind = Pooling::average, .input = {batch, classes, side / 2, side / 2}, .output = 1};
  Conv activated = first;
  activated.act = Activation::relu;
  const Kernel first_y = compile(activated, Pass::forward), first_dw = compile(first, Pass::backward_filter);
  const Kernel shrink_y = compile(shrink, Pass::forward), shrink_dx = compile(shrink, Pass::backward);
  const Kernel second_y = compile(second, Pass::forward), second_dx = compile(second, Pass::backward_data),
               second_dw = compile(second, Pass::backward_filter);
  const Kernel mean_y = compile(mean, Pass::forward), mean_dx = compile(mean, Pass::backward);

  Workspace parameters("parameters"), activations("activations"), gradients("gradients"), working("working");
  const cj_execution how{.size = sizeof how, .workspace = working.handle()};
  const Workspace::Scope training(parameters);
  const Floats w1 = floats(parameters, first_y, "w"), bias = floats(parameters, first_y, "bias"),
               w2 = floats(parameters, second_y, "w");
  std::mt19937 random(1);  // every run should be the same
  std::normal_distribution<float> normal(0, 0.2F);
  for (const Floats weights : {w1, w2}) std::ranges::generate(weights, [&] { return normal(random); });
  std::ranges::fill(bias, 0.0F);

  const auto train = [&] {
    const Workspace::Scope forward(activations), backward(gradients);
    const Floats images = floats(activations, first_y, "x"), hidden = floats(activations, first_y, "y"),
                 pooled = floats(activations, shrink_y, "y"), maps = floats(activations, second_y, "y"),
                 scores = floats(activations, mean_y, "y");
    void* const indices = activations.allocate(shrink_y.bytes("indices")).data();
    const Labels labels = draw(images, random);
    first_y.run({.x = images.data(), .w = w1.data(), .bias = bias.data(), .y = hidden.data()}, &how);
    shrink_y.run({.x = hidden.data(), .y = pooled.data(), .indices = indices}, &how);
    second_y.run({.x = pooled.data(), .w = w2.data(), .y = maps.data()}, &how);
    mean_y.run({.x = maps.data(), .y = scores.data()}, &how);
    const double accuracy = softmax_gradient(scores, labels);

    const Floats d_maps = floats(gradients, mean_dx, "dx"), d_pooled = floats(gradients, second_dx, "dx"),
                 d_hidden = floats(gradients, shrink_dx, "dx"), dw1 = floats(gradients, first_dw, "dw"),
                 dbias = floats(gradients, first_dw, "dbias"), dw2 = floats(gradients, second_dw, "dw");
    mean_dx.run({.dy = scores.data(), .dx = d_maps.data()}, &how);
    second_dw.run({.x = pooled.data(), .dy = d_maps.data(), .dw = dw2.data()}, &how);
    second_dx.run({.w = w2.data(), .dy = d_maps.data(), .dx = d_pooled.data()}, &how);
    shrink_dx.run({.dy = d_pooled.data(), .dx = d_hidden.data(), .indices = indices}, &how);
    for (std::size_t i = 0; i < hidden.size(); ++i) d_hidden[i] = hidden[i] > 0 ? d_hidden[i] : 0;
    first_dw.run({.x = images.data(), .dy = d_hidden.data(), .dw = dw1.data(), .dbias = dbias.data()}, &how);
    descend(w1, dw1);
    descend(bias, dbias);
    descend(w2, dw2);
    return accuracy;
  };
  const auto allocations = [&] { return activations.allocations() + gradients.allocations() + working.allocations(); };

  train();
  const std::size_t at_first = allocations();
  for (int round = 0; round < 40; ++round) {
    double accuracy = 0;
    for (int step = 0; step < 10; ++step) accuracy += train() / 10;
    std::cout << "accuracy " << accuracy << '\n';
  }
  std::cout << "allocations after the first step: " << allocations() - at_first << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
