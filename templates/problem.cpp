#include "templates/problem.h"

#include <algorithm>

#include "templates/conv/problem.h"

namespace cj {
namespace {

struct Operator {
  std::string_view name;
  std::unique_ptr<const Problem> (*parse)(Words fields);  // null for a name that is only reserved
};

constexpr std::array<Operator, 11> operators{{
    {"conv", conv::parse_problem},
    {"conv_transpose", nullptr},
    {"maxpool", nullptr},
    {"avgpool", nullptr},
    {"lppool", nullptr},
    {"reorder", nullptr},
    {"pad", nullptr},
    {"lrn", nullptr},
    {"prelu", nullptr},
    {"l2norm", nullptr},
    {"dropout", nullptr},
}};

}  // namespace

std::unique_ptr<const Problem> parse_problem(std::string_view text) {
  const std::vector<std::string_view> words = split_words(text);
  if (words.empty() || words[0].find('=') != std::string_view::npos) {
    fail(Fault::invalid, "a problem starts with its operator, as in 'conv input=1x3x32x32 filters=8 kernel=3'");
  }
  const auto* const found = std::ranges::find(operators, words[0], &Operator::name);
  if (found == operators.end()) {
    std::vector<std::string_view> names;
    for (const Operator& known : operators) {
      if (known.parse) names.push_back(known.name);
    }
    fail(Fault::invalid, "unknown operator '{}'; {}", printable(words[0]), suggestion(words[0], names));
  }
  if (!found->parse) fail(Fault::unsupported, "the operator {} is not supported yet", found->name);
  try {
    return found->parse(Words(words).subspan(1));
  } catch (const Error& error) {
    fail(error.fault(), "{}: {}", found->name, error.what());
  }
}

}  // namespace cj
