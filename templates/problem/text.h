// Cutting up what users type, and quoting it in messages.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cj {

using Words = std::span<const std::string_view>;

std::vector<std::string_view> split(std::string_view text, char separator);
/// The parts of `text` between runs of white space.
std::vector<std::string_view> split_words(std::string_view text);

/// Throws if it is longer than the limit.
void require_short(std::string_view text, std::string_view what);

/// `text` made fit for a message: of bounded length, with control characters and stray bytes escaped.
std::string printable(std::string_view text);
/// Ends a message about an unknown word with the known one that is nearest, or else with all of them.
std::string suggestion(std::string_view unknown, Words known);

}  // namespace cj
