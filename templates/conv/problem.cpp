#include "templates/conv/problem.h"

#include <fmt/format.h>

#include "templates/conv/forward.h"

namespace cj::conv {
namespace {

constexpr auto keys = std::to_array<std::string_view>({
    "input",
    "filters",
    "kernel",
    "stride",
    "dilation",
    "pad",
    "round",
    "groups",
    "bias",
    "residual",
    "act",
    "slope",
    "accumulate",
    "math",
    "w.constant",
    "pass",
    "type",
    "layout",
    "count_nonzeros",
    "x.layout",
    "x.strides",
    "x.format",
    "w.layout",
    "w.strides",
    "w.format",
    "y.layout",
    "y.strides",
    "y.format",
    "residual.layout",
    "residual.strides",
    "residual.format",
});
constexpr std::array<std::string_view, 3> passes{"forward", "backward_data", "backward_filter"};
constexpr std::array<std::string_view, 4> types{"f32", "f64", "f16", "bf16"};
constexpr std::array<std::string_view, 3> maths{"fast", "strict", "tf32"};

constexpr LayoutKeys x_keys{"x"};
constexpr LayoutKeys w_keys{.argument = "w", .is_filter = true};
constexpr LayoutKeys y_keys{.argument = "y", .is_output = true};
constexpr LayoutKeys residual_keys{"residual"};

class ConvolutionProblem final : public Problem {
 public:
  explicit ConvolutionProblem(const Convolution& conv) : conv_(conv) {}

  std::string canonical() const override {
    std::string text =
        fmt::format("conv input={} filters={}{}", fmt::join(with_given_axes(conv_.x.extents, conv_.axes), "x"),
                    conv_.y.extents[dim::channel], spell_window(conv_.window, conv_.axes));
    if (conv_.groups != 1) text += fmt::format(" groups={}", conv_.groups);
    if (conv_.scalar != ir::Scalar::f32) text += fmt::format(" type={}", ir::name_of(conv_.scalar));
    std::vector<std::pair<LayoutKeys, Layout>> layouts{{x_keys, conv_.x}, {w_keys, conv_.w}, {y_keys, conv_.y}};
    if (conv_.residual) layouts.emplace_back(residual_keys, *conv_.residual);
    text += spell_layouts(layouts, conv_.axes);
    if (conv_.has_bias) text += " bias=1";
    if (conv_.residual) text += " residual=1";
    text += spell_activation(conv_.activation);
    if (conv_.accumulate != 0) text += fmt::format(" accumulate={}", conv_.accumulate);
    if (conv_.math != Math::fast) text += fmt::format(" math={}", maths[static_cast<int>(conv_.math)]);
    return conv_.is_filter_constant ? text + " w.constant=1" : text;
  }

  std::vector<Argument> arguments() const override {
    const auto tensor = [&](const char* name, Role role, const Layout& layout) {
      return Argument{name, role, conv_.scalar, with_given_axes(layout.extents, conv_.axes), layout};
    };
    std::vector list{tensor("x", Role::input, conv_.x),
                     tensor("w", conv_.is_filter_constant ? Role::constant : Role::input, conv_.w)};
    const int64_t filters = conv_.y.extents[dim::channel];
    if (conv_.has_bias) {
      list.push_back(
          {"bias", Role::input, conv_.scalar, {filters}, dense_layout({1, filters, 1, 1, 1}, channels_first)});
    }
    if (conv_.residual) list.push_back(tensor("residual", Role::input, *conv_.residual));
    list.push_back(tensor("y", Role::output, conv_.y));
    if (conv_.is_filter_constant) list.push_back({.name = "packed", .role = Role::packed});
    list.push_back({.name = "scratch", .role = Role::scratch});
    return list;
  }

  double operations() const override { return 2 * conv_.products(); }

  std::vector<Candidate> candidates(const Target& target, size_t limit) const override {
    return forward_candidates(conv_, target, limit);
  }
  ir::Program build(std::string_view schedule, const Target& target) const override {
    return build_forward(conv_, arguments(), schedule, target);
  }

 private:
  Convolution conv_;
};

/// Rejects a choice that lies past the first `supported` words.
size_t supported_choice(const Fields& fields, std::string_view key, Words words, size_t supported) {
  const auto choice = fields.choice<size_t>(key, words);
  if (choice >= supported) fields.require(key).reject("is not supported yet", Fault::unsupported);
  return choice;
}

Layout checked_layout(const Fields& fields, const LayoutKeys& argument, const Extents& extents, int axes,
                      int element_bytes) {
  try {
    // A view's strides may be 0, so its span does not bound its extents.
    checked_multiply(dense_layout(extents, channels_first).span(), element_bytes);
    const Layout layout = parse_layout(fields, argument, extents, axes);
    checked_multiply(layout.span(), element_bytes);
    return layout;
  } catch (const Overflow&) {
    fail(Fault::invalid, "the size of {}, of shape {}, overflows 64 bits", argument.argument,
         fmt::join(with_given_axes(extents, axes), "x"));
  }
}

void parse_epilogue(const Fields& fields, Convolution& conv) {
  conv.has_bias = fields.flag("bias");
  if (fields.flag("residual")) {
    conv.residual = checked_layout(fields, residual_keys, conv.y.extents, conv.axes, conv.element_bytes());
  } else {
    for (const std::string_view key : {"residual.layout", "residual.strides", "residual.format"}) {
      fields.forbid(key, "applies only with residual=1");
    }
  }
  conv.activation = parse_activation(fields, conv.scalar);
  if (const std::optional<Field> field = fields.find("accumulate")) conv.accumulate = field->finite_number(conv.scalar);
  if (fields.flag("count_nonzeros"))
    fields.require("count_nonzeros").reject("is not supported yet", Fault::unsupported);
}

}  // namespace

Convolution parse_convolution(Words words) {
  // The pass comes first, since the other passes have keys of their own.
  for (const std::string_view word : words) {
    if (word.starts_with("pass=")) supported_choice(Fields({&word, 1}, keys), "pass", passes, 1);
  }
  const Fields fields(words, keys);
  const Field input = fields.require("input");
  const std::vector<int64_t> shape = input.integers(0);
  const int axes = static_cast<int>(shape.size()) - first_axis;
  if (axes < 1 || axes > rank - first_axis) input.reject("must be NxCxW, NxCxHxW or NxCxDxHxW");
  if (std::count(shape.begin() + 1, shape.end(), 0) > 0) input.reject("is out of range: only the batch may be 0");
  const Extents x = with_all_axes(shape, 1);

  Convolution conv{.axes = axes};
  conv.scalar = static_cast<ir::Scalar>(supported_choice(fields, "type", types, 2));
  const int64_t filters = fields.require("filters").integer(1);
  if (const std::optional<Field> groups = fields.find("groups")) {
    conv.groups = groups->integer(1);
    if (x[dim::channel] % conv.groups != 0) {
      groups->reject(fmt::format("does not divide the {} channels of input={}", x[dim::channel], input.value));
    }
    if (filters % conv.groups != 0) groups->reject(fmt::format("does not divide filters={}", filters));
  }
  conv.window = parse_window(fields, x, axes);

  Extents w{filters, x[dim::channel] / conv.groups};
  Extents y{x[dim::batch], filters};
  for (int d = first_axis; d < rank; ++d) {
    w[d] = conv.window[d].kernel;
    y[d] = conv.window[d].output;
  }
  conv.x = checked_layout(fields, x_keys, x, axes, conv.element_bytes());
  conv.w = checked_layout(fields, w_keys, w, axes, conv.element_bytes());
  conv.y = checked_layout(fields, y_keys, y, axes, conv.element_bytes());
  parse_epilogue(fields, conv);
  conv.math = fields.choice<Math>("math", maths);
  conv.is_filter_constant = fields.flag("w.constant");
  return conv;
}

std::unique_ptr<const Problem> parse_problem(Words words) {
  return std::make_unique<ConvolutionProblem>(parse_convolution(words));
}

}  // namespace cj::conv
