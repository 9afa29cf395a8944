// Most changes to bytes stop at the first check. These keep the syntax, and so reach the arithmetic behind it.
#include <algorithm>
#include <random>

#include "templates/problem/fields.h"

namespace {

constexpr std::string_view numbers =
    "0 1 2 3 4 5 7 8 15 16 17 31 64 65 255 1000 4096 65536 1000000 16777217 2147483647 2147483648 4294967296 "
    "68719476736 1099511627776 4611686018427387904 9223372036854775807 -1 -9223372036854775808 1e308 1e-320";
constexpr std::string_view keys =
    "pad=same pad=causal pad=9 pad=2:0 stride=3 dilation=2 groups=2 round=ceil type=f64 type=f16 layout=nhwc "
    "layout=chwn layout=nchw16c y.layout=nchw8c w.layout=hwio pass=backward pass=backward_data pass=backward_filter "
    "accumulate=1 bias=1 residual=1 act=gelu math=strict w.constant=1 indices=flat x.format=csr dy.format=csr "
    "count_nonzeros=1 x.strides=0x1x9x81 y.strides=4096x1x512x16";

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(char* bytes, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(char* bytes, size_t size, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  const auto one_of = [&](std::string_view text) {
    const std::vector<std::string_view> words = cj::split_words(text);
    return std::string(words[random() % words.size()]);
  };
  constexpr const char* digits = "0123456789";
  std::string text(bytes, size);
  const size_t place = random() % (size + 1), choice = random() % 8;
  const size_t number = text.find_first_of(digits, place), space = text.find_first_of(" \n", place);
  if (choice < 4 && number != std::string::npos) {
    const size_t start = text.find_last_not_of(digits, number) + 1;
    text.replace(start, text.find_first_not_of(digits, number) - start, one_of(numbers));
  } else if (choice == 4 && space != std::string::npos) {
    text.insert(space, ' ' + one_of(keys));
  } else if (choice == 5 && space != std::string::npos) {
    text.erase(space, text.find_first_of(" \n", space + 1) - space);
  } else {
    return LLVMFuzzerMutate(bytes, size, room);
  }
  return text.copy(bytes, room);
}
// NOLINTEND(readability-identifier-naming)
