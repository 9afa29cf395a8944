#include "templates/problem/signature.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "templates/problem/limits.h"

namespace cj {
namespace {

constexpr std::array<std::string_view, 6> type_names{"f32", "f64", "f16", "bf16", "u8", "s8"};
constexpr std::array scalars{ir::Scalar::f32,  ir::Scalar::f64, ir::Scalar::f16,
                             ir::Scalar::bf16, ir::Scalar::u8,  ir::Scalar::s8};
constexpr std::array<std::string_view, 2> formats{"dense", "csr"};
constexpr std::array<std::string_view, 6> common_keys{"input",  "pass",       "type",
                                                      "layout", "accumulate", "count_nonzeros"};

const std::vector<std::string>& argument_keys() {
  // Never destroyed, since exit handlers may compile.
  static const auto* const all = [] {
    auto* keys = new std::vector<std::string>;
    std::vector<std::string_view> arguments{"x", "y", "dx", "dy", "residual", "w", "dw"};
    arguments.insert(arguments.end(), prologue_operands.begin(), prologue_operands.end());
    for (const std::string_view argument : arguments) {
      for (const char* suffix : {"layout", "strides", "format"})
        keys->push_back(fmt::format("{}.{}", argument, suffix));
    }
    return keys;
  }();
  return *all;
}

Fields read_fields(Words words, Words own_keys) {
  std::vector<std::string_view> keys(own_keys.begin(), own_keys.end());
  keys.insert(keys.end(), common_keys.begin(), common_keys.end());
  keys.insert(keys.end(), argument_keys().begin(), argument_keys().end());
  return {words, keys};
}

template <class Parse>
Layout checked_layout(std::string_view name, const Extents& extents, int axes, int element_bytes, const Parse& parse) {
  if (const int64_t longest = std::ranges::max(extents); longest > limits::extent)
    fail(Fault::unsupported, "{} has an extent of {}, and the limit is 2^40", name, longest);
  try {
    // A view's strides may be 0, so its span does not bound its extents.
    checked_multiply(dense_layout(extents, channels_first).span(), element_bytes);
    const Layout layout = parse();
    checked_multiply(layout.span(), element_bytes);
    return layout;
  } catch (const Overflow&) {
    fail(Fault::invalid, "the size of {}, of shape {}, overflows 64 bits", name,
         fmt::join(with_given_axes(extents, axes), "x"));
  }
}

}  // namespace

Signature::Signature(Words words, Words own_keys, Words passes, Words open_to_csr, Types types)
    : fields(read_fields(words, own_keys)),
      pass(fields.choice<size_t>("pass", passes)),
      scalar(scalars.at(fields.choice<size_t>("type", type_names))),
      accumulate(fields.find("accumulate") ? fields.require("accumulate").finite_number(scalar) : 0),
      passes_(passes),
      open_to_csr_(open_to_csr) {
  const Field field = fields.require("input");
  const std::vector<int64_t> shape = field.integers(0);
  axes = static_cast<int>(shape.size()) - first_axis;
  if (axes < 1 || axes > rank - first_axis) field.reject("must be NxCxW, NxCxHxW or NxCxDxHxW");
  if (std::count(shape.begin() + 1, shape.end(), 0) > 0) field.reject("is out of range: only the batch may be 0");
  input = with_all_axes(shape, 1);
  if (pass != 0) fields.forbid("count_nonzeros", "applies only to pass=forward");
  if (!ir::is_8_bit(scalar)) return;
  if (types == Types::real || pass != 0)
    fields.require("type").reject(
        "applies only to the forward pass of conv, conv_transpose, maxpool, avgpool, pad and reorder");
  if (accumulate != 0) fields.forbid("accumulate", "does not apply to the 8-bit types");
}

Layout Signature::add_tensor(std::string_view name, Role role, const Extents& extents, ir::Scalar type) {
  if (const auto format = fields.find(fmt::format("{}.format", name)); format && format->choice(formats) != 0)
    return add_sparse(*format, name, role, extents);
  const LayoutKeys keys{name, name.ends_with('w'), role == Role::output};
  const Layout layout = checked_layout(name, extents, axes, ir::bytes_of(type),
                                       [&] { return parse_layout(fields, keys, extents, axes); });
  if (ir::is_8_bit(scalar) && layout.block > 1)
    fields.require("type").reject(fmt::format("does not take a blocked layout, as {} has", name));
  layouts_.emplace_back(keys, layout);
  add({std::string(name), role, type, with_given_axes(extents, axes), layout});
  return layout;
}

Layout Signature::add_repeated(std::string_view name) {
  const Layout layout = add_tensor(name, Role::input, input);
  Argument& own = arguments_.back();
  for (int d = 0; d < rank && layout.block == 1; ++d) {
    if (layout.strides[d] == 0) own.layout.extents[d] = std::min<int64_t>(input[d], 1);
  }
  own.shape = with_given_axes(own.layout.extents, axes);
  return layout;
}

void Signature::add_vector(std::string_view name, Role role, int64_t channels, ir::Scalar type) {
  add({std::string(name), role, type, {channels}, dense_layout({1, channels, 1, 1, 1}, channels_first)});
}

void Signature::add_dense(std::string_view name, Role role, const Extents& extents) {
  add({std::string(name), role, scalar, with_given_axes(extents, axes), dense_layout(extents, channels_first)});
}

void Signature::add_number(std::string_view name, Role role, ir::Scalar type, Content content) {
  add({std::string(name), role, type, {1}, {}, content});
}

Layout Signature::add_sparse(const Field& format, std::string_view name, Role role, const Extents& extents) {
  if (role == Role::output || std::ranges::count(open_to_csr_, name) == 0)
    fields.forbid(format.key, "does not apply: only x, dy and w of conv, and x and dy of pooling, may be sparse");
  if (scalar > ir::Scalar::f64) format.reject("needs type=f32 or type=f64", Fault::unsupported);
  for (const char* suffix : {"layout", "strides"})
    fields.forbid(fmt::format("{}.{}", name, suffix), fmt::format("conflicts with {}=csr", format.key));
  Extents row = extents;
  row[dim::batch] = 1;
  const auto row_major = [&](const Extents& of) {
    return checked_layout(name, of, axes, sizeof(int64_t), [&] { return dense_layout(of, channels_first); });
  };
  if (const int64_t columns = row_major(row).span(); columns > INT32_MAX)
    format.reject(fmt::format("needs {} columns, which do not fit 32 bits", columns));
  const Layout layout = row_major(extents), offsets = row_major({checked_add(extents[dim::batch], 1), 1, 1, 1, 1});
  const std::vector<int64_t> shape = with_given_axes(extents, axes);
  add({fmt::format("{}.offsets", name), role, ir::Scalar::i64, {offsets.span()}, offsets, Content::offsets});
  add({fmt::format("{}.columns", name), role, ir::Scalar::u32, shape, layout, Content::columns});
  add({fmt::format("{}.values", name), role, scalar, shape, layout, Content::values});
  return layout;
}

Layout Signature::keep_common_layout(const Extents& extents) {
  const Layout layout = checked_layout("indices", extents, axes, sizeof(int64_t),
                                       [&] { return parse_layout(fields, {}, extents, axes); });
  layouts_.emplace_back(LayoutKeys{}, layout);
  return layout;
}

std::vector<Argument> Signature::finish() {
  for (const std::string_view key : argument_keys()) {
    const std::string_view name = key.substr(0, key.find('.'));
    if (!fields.find(key) || std::ranges::count(arguments_, name, &Argument::tensor_name) > 0) continue;
    fields.forbid(key, fmt::format("does not apply: this problem has no argument '{}'", name));
  }
  if (fields.flag("count_nonzeros")) add_number("nonzeros", Role::output, ir::Scalar::i64);
  if (std::ranges::count(arguments_, Role::constant, &Argument::role) > 0)
    add({.name = "packed", .role = Role::packed});
  add({.name = "scratch", .role = Role::scratch});
  for (Argument& argument : arguments_) {
    argument.may_be_result = argument.name == "residual";
    const bool has_axes = !argument.is_opaque && argument.shape.size() > 1;
    argument.strides = has_axes ? with_given_axes(natural_strides(argument.layout), axes) : std::vector<int64_t>{1};
  }
  return arguments_;
}

std::string Signature::spell(std::string_view name, std::string_view geometry, std::string_view rest) const {
  std::string text = fmt::format("{} input={}{}", name, fmt::join(with_given_axes(input, axes), "x"), geometry);
  if (pass != 0) text += fmt::format(" pass={}", passes_[pass]);
  if (scalar != ir::Scalar::f32) text += fmt::format(" type={}", ir::name_of(scalar));
  text += spell_layouts(layouts_, axes);
  for (const Argument& argument : arguments_) {
    if (argument.content == Content::values) text += fmt::format(" {}.format=csr", argument.tensor_name());
  }
  text += rest;
  if (fields.flag("count_nonzeros")) text += " count_nonzeros=1";
  return accumulate == 0 ? text : fmt::format("{} accumulate={}", text, accumulate);
}

}  // namespace cj
