#pragma once

#include <set>

#include "templates/operator/problem.h"

namespace cj {

struct ListedProblem {
  std::string name;  // of its first line; may be empty
  std::shared_ptr<const Problem> problem;
  int64_t count = 1;  // of the lines that spell it
  int line = 0;       // the number of the first
  std::set<std::string> comments;
};

std::string in_lower_case(std::string_view text);
/// With a question mark for each byte that a terminal would obey.
std::string without_controls(std::string_view text);
/// Throws if it is binary, or UTF-16.
void require_text(std::string_view text, std::string_view source);

/// `problem` with each of `keys`, in place of any that it has of the same name. Both may be as people type them: with
/// capitals, spaces around `=`, and commas for `x`.
std::string with_keys(std::string_view problem, std::string_view keys);

/// The keys of `--set`. Each applies to the problems that take it.
class SharedKeys {
 public:
  explicit SharedKeys(std::string_view keys);

  /// Errors begin with `source` and the line's number, unless `source` is empty.
  std::shared_ptr<const Problem> parse(std::string_view spelling, std::string_view source = "", int number = 0);
  /// Throws the first refusal of a key that no problem has taken.
  void require_all_taken() const;

 private:
  struct Key {
    std::string word;
    bool is_taken = false;
    std::string refusal{};
  };
  std::string text_;
  std::vector<Key> keys_;
};

/// For each line that has a problem, with `keys` as above.
std::vector<ListedProblem> parse_problem_lines(std::string_view text, std::string_view source, std::string_view keys);
/// The same, without repeats.
std::vector<ListedProblem> parse_problem_list(std::string_view text, std::string_view source,
                                              std::string_view keys = "");
/// `subject` is the path of a list, or one problem.
std::vector<ListedProblem> list_or_problem(const std::string& subject, std::string_view keys);

}  // namespace cj
