#include <algorithm>

#include "runtime/tools/import/readers.h"
#include "templates/problem/fields.h"

namespace cj::importing {
namespace {

using Kind = Primitive::Kind;
using Pass = Primitive::Pass;

constexpr std::string_view marker = "dnn_verbose,", older_marker = "dnnl_verbose,";

/// As in `src:f32:a:blocked:acdb::f0`, or `diff_src_f32::blocked:acdb:f0` in earlier releases.
void read_tensor(std::string_view text, Primitive& primitive) {
  if (text.starts_with("diff_")) text.remove_prefix(5);
  const std::string_view name = text.substr(0, 3);
  const std::vector<std::string_view> parts = split(text.substr(std::min<size_t>(4, text.size())), ':');
  if (parts.size() < 4 || parts[0] == "undef") return;
  if (name == "bia") primitive.has_bias = true;
  if (name != "src" && name != "wei" && name != "dst") return;
  primitive.types.emplace_back(parts[0]);
  (name == "src" ? primitive.source_tag : name == "wei" ? primitive.weights_tag : primitive.destination_tag) = parts[3];
}

/// Early in oneDNN 2 they read `scratchpad_mode:user;post_ops:'sum;eltwise_relu;';`.
std::string in_later_form(std::string attributes) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> changes{
      {{"scratchpad_mode:user;", ""}, {"post_ops:'", "attr-post-ops:"}, {";';", " "}, {";", "+"}}};
  for (const auto& [from, to] : changes) {
    for (size_t at = attributes.find(from); at != std::string::npos; at = attributes.find(from))
      attributes.replace(at, from.size(), to);
  }
  return attributes;
}

void read_attribute(std::string_view text, Primitive& primitive) {
  const std::string_view name = text.substr(0, text.find(':'));
  if (is_quantization(name)) primitive.quantization = name;
  if (is_harmless(name) || is_quantization(name)) return;
  if (name != "attr-post-ops" || name == text) fail(Fault::invalid, "a primitive with {}", printable(name));
  primitive.post_ops = text.substr(name.size() + 1);
}

}  // namespace

bool is_log(std::string_view text) {
  return text.find(marker) != std::string_view::npos || text.find(older_marker) != std::string_view::npos;
}

std::optional<Primitive> read_log_line(std::string_view line) {
  if (!is_log(line)) return std::nullopt;
  // A version, a time and the word `primitive` may come first.
  std::vector<std::string_view> fields = split(line, ',');
  const auto start = std::ranges::find(fields, "exec");
  if (start == fields.end() || start == fields.begin()) return std::nullopt;
  if (start[-1] == "graph") fail(Fault::invalid, "a partition of a graph");
  fields.erase(fields.begin(), start);
  enum Column : size_t { kind = 2, pass = 4, tensors, attributes, auxiliary, shape, time };
  if (fields.size() <= time) fail(Fault::invalid, "a line that is cut short");

  Primitive primitive{.shape = std::string(fields[shape])};
  if (fields[kind] == "deconvolution") {
    primitive.kind = Kind::deconvolution;
  } else if (fields[kind].starts_with("pooling")) {
    primitive.kind = Kind::pooling;
    primitive.algorithm = fields[auxiliary].substr(fields[auxiliary].find(':') + 1);
  } else if (fields[kind] != "convolution") {
    fail(Fault::invalid, "the primitive {}", printable(fields[kind]));
  }
  constexpr std::array<std::string_view, 4> passes{"forward_inference", "forward_training", "backward_data",
                                                   "backward_weights"};
  const auto* const found = std::ranges::find(passes, fields[pass]);
  if (found == passes.end()) fail(Fault::invalid, "a primitive for {}", printable(fields[pass]));
  primitive.pass = static_cast<Pass>(found - passes.begin());
  for (const std::string_view tensor : split_words(fields[tensors])) read_tensor(tensor, primitive);
  const std::string spelt = in_later_form(std::string(fields[attributes]));
  for (const std::string_view attribute : split_words(spelt)) read_attribute(attribute, primitive);
  return primitive;
}

}  // namespace cj::importing
