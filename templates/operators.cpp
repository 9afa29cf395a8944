// The table of operators, by which a problem's first word finds its parser.
#include "templates/operators.h"

#include <algorithm>

#include "templates/conv/problem.h"
#include "templates/elementwise/companion.h"
#include "templates/loops/loop.h"
#include "templates/pool/problem.h"

namespace cj {
namespace {

struct Operator {
  std::string_view name;
  std::unique_ptr<const Problem> (*parse)(Words fields);
};

template <class Kind, auto... settings>
std::unique_ptr<const Problem> make(Words fields) {
  return std::make_unique<Kind>(fields, settings...);
}

template <loops::Loop::Kind kind>
std::unique_ptr<const Problem> loop(Words fields) {
  return problem_of(loops::Loop::parse(kind, fields));
}

constexpr auto operators = std::to_array<Operator>({
    {"conv", make<conv::ConvolutionProblem, false>},
    {"conv_transpose", make<conv::ConvolutionProblem, true>},
    {"maxpool", make<pool::PoolingProblem, pool::Kind::max>},
    {"avgpool", make<pool::PoolingProblem, pool::Kind::average>},
    {"lppool", make<pool::PoolingProblem, pool::Kind::norm>},
    {"reorder", companions::reorder},
    {"pad", companions::pad},
    {"lrn", companions::lrn},
    {"prelu", companions::prelu},
    {"l2norm", companions::l2norm},
    {"dropout", companions::dropout},
    {"map", loop<loops::Loop::Kind::map>},
    {"sum", loop<loops::Loop::Kind::sum>},
    {"max", loop<loops::Loop::Kind::max>},
    {"resample", loop<loops::Loop::Kind::resample>},
});

}  // namespace

std::unique_ptr<const Problem> parse_problem(std::string_view text) {
  require_short(text, "the problem");
  const std::vector<std::string_view> words = split_words(text);
  if (words.empty() || words[0].find('=') != std::string_view::npos) {
    fail(Fault::invalid, "a problem starts with its operator, as in 'conv input=1x3x32x32 filters=8 kernel=3'");
  }
  const auto* const found = std::ranges::find(operators, words[0], &Operator::name);
  if (found == operators.end()) {
    std::vector<std::string_view> names(operators.size());
    std::ranges::transform(operators, names.begin(), &Operator::name);
    fail(Fault::invalid, "unknown operator '{}'; {}", printable(words[0]), suggestion(words[0], names));
  }
  try {
    return found->parse(Words(words).subspan(1));
  } catch (const ForeignKey& error) {
    throw ForeignKey(error.key(), fmt::format("{}: {}", found->name, error.what()));
  } catch (const Error& error) {
    fail(error.fault(), "{}: {}", found->name, error.what());
  }
}

}  // namespace cj
