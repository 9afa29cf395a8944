#pragma once

#include "templates/problem.h"

namespace cj::cli {

struct ListedProblem {
  std::string name;  // of its first line; may be empty
  std::shared_ptr<const Problem> problem;
  int64_t count = 1;  // of the lines that spell it
  int line = 0;       // the number of the first
};

/// `problem` with each of `keys`, in place of any that it has of the same name.
std::string with_keys(std::string_view problem, std::string_view keys);

/// A problem for each line that has one, with `keys`. Errors begin with `source` and the line's number.
std::vector<ListedProblem> parse_problem_lines(std::string_view text, std::string_view source, std::string_view keys);
/// The same, without repeats.
std::vector<ListedProblem> parse_problem_list(std::string_view text, std::string_view source,
                                              std::string_view keys = "");

}  // namespace cj::cli
