#include "runtime/tools/import/import.h"

#include <algorithm>

#include "runtime/host/files.h"
#include "runtime/tools/import/readers.h"
#include "templates/operators.h"
#include "templates/problem/fields.h"

namespace cj::importing {
namespace {

class Importer {
 public:
  void read_log(std::string_view text) {
    for (const std::string_view line : lines_of(text)) {
      ++line_;
      attempt([&] {
        if (const std::optional<Primitive> primitive = read_log_line(line)) add(*primitive, "", 1);
      });
    }
  }

  void read_batch(std::string_view text, std::string_view driver) {
    BatchReader reader(driver);
    std::string continued;  // a word that a backslash carries over to the next line
    for (const std::string_view line : lines_of(text)) {
      ++line_;
      for (const std::string_view word : split_words(line.substr(0, line.find('#')))) {
        continued += word;
        if (continued.ends_with('\\')) {
          continued.pop_back();
          continue;
        }
        attempt([&] {
          const auto [name, repeats, primitives] = reader.read(std::exchange(continued, ""));
          for (const Primitive& primitive : primitives)
            attempt([&] { add(primitive, primitives.size() == 1 ? name : "", repeats); });
        });
      }
    }
  }

  Imported imported;

 private:
  void add(const Primitive& primitive, const std::string& name, int repeats) {
    const std::string text = problem_text(primitive);
    try {
      imported.problems.insert(imported.problems.end(), repeats, {name, parse_problem(text), 1, line_});
    } catch (const Error& error) {
      fail(Fault::invalid, "'{}' ({})", printable(primitive.shape), error.what());
    }
  }

  void attempt(const std::function<void()>& action) {
    try {
      action();
    } catch (const Error& error) {
      const auto found = std::ranges::find(imported.skipped, error.what(), &Imported::Skipped::what);
      found == imported.skipped.end() ? imported.skipped.push_back({error.what(), line_, 1}) : void(++found->count);
    }
  }

  int line_ = 0;
};

}  // namespace

Imported convert(std::string_view text, std::string_view source, std::string_view driver, std::string_view keys) {
  require_text(text, source);
  Importer importer;
  is_log(text) ? importer.read_log(text) : importer.read_batch(text, driver);
  SharedKeys shared(keys);
  std::shared_ptr<const Problem> as_read, with_keys;  // repeats share one problem
  for (ListedProblem& listed : importer.imported.problems) {
    if (listed.problem != as_read) with_keys = shared.parse(listed.problem->canonical(), source, listed.line);
    as_read = std::exchange(listed.problem, with_keys);
  }
  shared.require_all_taken();
  return std::move(importer.imported);
}

}  // namespace cj::importing
