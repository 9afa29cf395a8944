#include <algorithm>
#include <charconv>

#include "runtime/tools/import/readers.h"
#include "runtime/tools/lists/problem_list.h"
#include "templates/problem/fields.h"

namespace cj::importing {
namespace {

using Kind = Primitive::Kind;
using Pass = Primitive::Pass;

void apply_direction(std::string_view value, Primitive& primitive) {
  constexpr std::array<std::string_view, 6> directions{"fwd_i", "fwd_d", "fwd_b", "bwd_d", "bwd_w", "bwd_wb"};
  constexpr std::array passes{Pass::inference,     Pass::training,         Pass::training,
                              Pass::backward_data, Pass::backward_weights, Pass::backward_weights};
  const std::string word = in_lower_case(value);
  const auto* const found = std::ranges::find(directions, word);
  if (found == directions.end()) fail(Fault::invalid, "a shape with --dir={}", printable(value));
  primitive.pass = passes[found - directions.begin()];
  primitive.has_bias |= word.ends_with('b');
}

void apply(std::string_view option, std::string_view value, Primitive& primitive) {
  if (option == "dir") apply_direction(value, primitive);
  if (option == "dt" || option == "cfg") {
    const std::vector<std::string_view> types = split(value == "bf16bf16bf16" ? "bf16" : value, ':');
    primitive.types.assign(types.begin(), types.end());
  }
  if (option == "bia-dt") primitive.has_bias |= value != "undef";
  if (option == "stag" || option == "tag") primitive.source_tag = value;
  if (option == "dtag") primitive.destination_tag = value;
  if (option == "alg") primitive.algorithm = in_lower_case(value);
  if (option == "attr-post-ops") primitive.post_ops = value;
  if (is_quantization(option) && !value.empty()) primitive.quantization = option;
  if (option.starts_with("attr-") && option != "attr-post-ops" && !is_quantization(option) && !is_harmless(option))
    fail(Fault::invalid, "a shape with --{}", printable(option));
  if (option == "mb" && value != "0") primitive.shape += fmt::format("mb{}", value);  // the last entry counts
}

/// As in `"resnet_50:res2a*3"`, which stands three times in its network.
void read_name(std::string_view text, BatchReader::Case& read) {
  constexpr int most_repeats = 1000;
  if (const size_t star = text.rfind('*'); star != std::string_view::npos) {
    std::from_chars(text.begin() + star + 1, text.end(), read.repeats);
    read.repeats = std::clamp(read.repeats, 1, most_repeats);
    text = text.substr(0, star);
  }
  // As an identifier, so that the list suits `convjit aot`.
  for (const char letter : text) {
    if (letter != '"' && letter != '\'')
      read.name += std::isalnum(static_cast<unsigned char>(letter)) != 0 ? letter : '_';
  }
  if (!read.name.empty() && std::isdigit(read.name.front()) != 0) read.name.insert(0, "_");
}

}  // namespace

void BatchReader::set(std::string_view option) {
  constexpr auto known = std::to_array<std::string_view>(
      {"dir", "dt", "cfg", "bia-dt", "stag", "tag", "dtag", "alg", "attr-post-ops", "mb"});
  const std::string_view name = option.substr(0, option.find('='));
  if (name == option) {  // a driver, or a reset
    if (name != "reset") driver_ = name;
    return options_.clear();
  }
  if (std::ranges::count(known, name) == 0 && !name.starts_with("attr-"))
    fail(Fault::invalid, "the option --{}", printable(option));
  std::erase_if(options_, [&](const auto& earlier) { return earlier.first == name; });
  if (option.size() > name.size() + 1) options_.emplace_back(name, option.substr(name.size() + 1));
}

BatchReader::Case BatchReader::read(std::string_view word) {
  if (word.starts_with("--")) {
    set(word.substr(2));
    return {};
  }
  Case read{.primitives = {{.shape = std::string(word.substr(0, word.find('n')))}}};
  Primitive& first = read.primitives.front();
  if (first.shape.find("ic") == std::string::npos) fail(Fault::invalid, "'{}', which is not a shape", printable(word));
  if (first.shape.size() < word.size()) read_name(word.substr(first.shape.size() + 1), read);
  if (driver_ == "deconv") {
    first.kind = Kind::deconvolution;
  } else if (driver_ == "pool" || (driver_.empty() && first.shape.find("oc") == std::string::npos)) {
    first.kind = Kind::pooling;
  } else if (!driver_.empty() && driver_ != "conv") {
    fail(Fault::invalid, "a shape for --{}", printable(driver_));
  }
  for (const auto& [option, values] : options_) {
    constexpr size_t most_problems = 10000;
    const std::vector<std::string_view> choices = split(values, ',');
    if (read.primitives.size() * choices.size() * read.repeats > most_problems)
      fail(Fault::invalid, "a shape whose options and repeats make more than {} problems", most_problems);
    std::vector<Primitive> combinations;
    for (const Primitive& primitive : read.primitives) {
      for (const std::string_view value : choices) apply(option, value, combinations.emplace_back(primitive));
    }
    read.primitives = std::move(combinations);
  }
  return read;
}

}  // namespace cj::importing
