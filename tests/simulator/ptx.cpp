#include "tests/simulator/ptx.h"

#include <cuda.h>

#include <algorithm>
#include <unordered_map>

namespace cj::simulator {
namespace {

constexpr std::string_view blanks = " \t\r\n";

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t begin = 0; (begin = text.find_first_not_of(separators, begin)) != std::string_view::npos;) {
    begin += parts.emplace_back(text.substr(begin, text.find_first_of(separators, begin) - begin)).size();
  }
  return parts;
}

class Parser {
 public:
  explicit Parser(std::string_view text) {
    function_.thread = names_["%tid.x"] = new_operand(false);
    function_.block = names_["%ctaid.x"] = new_operand(false);
    const size_t body = text.find('{');
    const std::vector<std::string> header = split(text.substr(0, body), " \t\n(),");
    for (size_t i = 0; i < header.size(); ++i) {
      if (header[i] == ".maxntid") function_.most_threads = std::stoul(header.at(i + 1));
      if (header[i] != ".param") continue;
      const bool is_wide = header.at(i + 1).ends_with("64");
      while (header.at(i).find("_param_") == std::string::npos) ++i;
      const std::vector<std::string> parts = split(header[i], "[]");
      const size_t bytes = function_.parameter_bytes.emplace_back(parts.size() > 1 ? std::stoul(parts[1])
                                                                  : is_wide        ? 8
                                                                                   : 4);
      function_.parameters.push_back(names_[parts[0]] = new_operand(bytes > 4));
    }
    for (const std::string& statement : split(text.substr(body), ";")) parse_statement(statement);
    for (const auto& [number, label] : branches_) function_.code[number].target = labels_.at(label);
  }

  Function finish() && { return std::move(function_); }

 private:
  Operand new_operand(bool is_wide) {
    const Operand operand{function_.slots, is_wide};
    function_.slots += is_wide ? 2 : 1;
    return operand;
  }

  Operand constant(std::uint64_t bits) {
    if (!function_.constants.contains(bits)) function_.constants[bits] = new_operand(true).slot;
    return {function_.constants[bits], true};
  }

  Operand operand(const std::string& word, const Instruction& instruction) {
    if (const size_t plus = word.find('+'); plus != std::string::npos) {
      Operand base = operand(word.substr(0, plus), instruction);
      base.offset = std::stoll(word.substr(plus + 1));
      return base;
    }
    if (word.starts_with("0f") || word.starts_with("0d")) return constant(std::stoull(word.substr(2), nullptr, 16));
    if (word[0] == '-' || std::isdigit(word[0]) != 0) return constant(std::stoull(word, nullptr, 0));
    if (word == "shared") return constant(shared_base);
    if (word == "_") return new_operand(true);
    if (const auto known = names_.find(word); known != names_.end()) return known->second;
    const auto family = is_wide_.find(word.substr(0, word.find_last_not_of("0123456789") + 1));
    if (family == is_wide_.end()) instruction.reject();
    return names_[word] = new_operand(family->second);
  }

  void parse_statement(std::string_view text) {
    for (;;) {
      text.remove_prefix(std::min(text.find_first_not_of("{} \t\r\n"), text.size()));
      const std::string_view first = text.substr(0, text.find_first_of(blanks));
      if (!first.ends_with(':')) break;
      labels_[std::string(first.substr(0, first.size() - 1))] = function_.code.size();
      text.remove_prefix(first.size());
    }
    std::vector<std::string> words = split(text, " \t\r\n,{}[]");
    if (words.empty() || words[0] == ".pragma") return;
    if (words[0] == ".reg") {
      for (size_t i = 2; i < words.size(); ++i) {
        const size_t count = words[i].find('<');
        if (count == std::string::npos) names_[words[i]] = new_operand(words[1].ends_with("64"));
        if (count != std::string::npos) is_wide_[words[i].substr(0, count)] = words[1].ends_with("64");
      }
      return;
    }
    Instruction& instruction = function_.code.emplace_back(Instruction{std::string(text)});
    if (words[0][0] == '@') {
      instruction.is_negated = words[0][1] == '!';
      instruction.predicate = operand(words[0].substr(instruction.is_negated ? 2 : 1), instruction).slot;
      words.erase(words.begin());
    }
    instruction.words = split(words[0], ".");
    instruction.starts_with_vector = text.find('{') < text.find(',');
    if (instruction.words[0] == "bra") return (void)branches_.emplace_back(function_.code.size() - 1, words.at(1));
    for (size_t i = 1; i < words.size(); ++i) instruction.operands.push_back(operand(words[i], instruction));
  }

  Function function_;
  std::unordered_map<std::string, Operand> names_;
  std::map<std::string, bool> is_wide_;  // by the prefix of numbered registers
  std::map<std::string, size_t> labels_;
  std::vector<std::pair<size_t, std::string>> branches_;
};

}  // namespace

bool Instruction::has(std::string_view modifier) const { return std::ranges::count(words, modifier) > 0; }

void Instruction::reject() const {
  throw Fault(CUDA_ERROR_INVALID_PTX, "the simulator does not know this instruction: " + text);
}

std::map<std::string, std::string> split_entries(std::string_view ptx) {
  std::map<std::string, std::string> entries;
  constexpr std::string_view keyword = ".entry ";
  for (size_t begin = ptx.find(keyword); begin != std::string_view::npos; begin = ptx.find(keyword, begin)) {
    begin += keyword.size();
    entries[std::string(ptx.substr(begin, ptx.find('(', begin) - begin))] =
        ptx.substr(begin, ptx.find("\n\n}", begin) - begin);
  }
  return entries;
}

Function parse_entry(std::string_view text) {
  std::string plain;
  for (const std::string& line : split(text, "\n")) plain.append(line, 0, line.find("//")).append("\n");
  return Parser(plain).finish();
}

}  // namespace cj::simulator
