#include "templates/graph/array.h"

#include <cstring>

#include "compiler/support/error.h"

namespace cj::graph {
namespace {

template <class Stored>
Stored converted(Number number) {
  if constexpr (std::is_integral_v<Stored>) {
    if (number >= 0x1p63L && number < 0x1p64L) return static_cast<Stored>(static_cast<std::uint64_t>(number));
    return static_cast<Stored>(number >= -0x1p63L && number < 0x1p63L ? static_cast<int64_t>(number) : 0);
  } else {
    return static_cast<Stored>(static_cast<double>(number));
  }
}

}  // namespace

Array::Array(Element element, Shape shape, std::string_view bytes) : element_(element), shape_(std::move(shape)) {
  if (std::ssize(bytes) != count() * bytes_of(element))
    fail(Fault::invalid, "it has {} bytes, but {} of {} takes {}", bytes.size(), spell(shape_), name_of(element),
         count() * bytes_of(element));
  bytes_ = std::make_shared<const std::vector<char>>(bytes.begin(), bytes.end());
}

Array Array::of(Element element, Shape shape, const Numbers& numbers) {
  std::string bytes(numbers.size() * bytes_of(element), '\0');
  with_type(element, [&]<class Stored>(Stored) {
    for (size_t i = 0; const Number number : numbers) {
      const auto stored = converted<Stored>(element == Element::boolean ? number != 0 : number);
      std::memcpy(&bytes[i++ * sizeof stored], &stored, sizeof stored);
    }
  });
  return {element, std::move(shape), bytes};
}

Number Array::operator[](int64_t index) const {
  return with_type(element_, [&]<class Stored>(Stored stored) {
    std::memcpy(&stored, bytes_->data() + index * sizeof stored, sizeof stored);
    return static_cast<Number>(static_cast<std::conditional_t<std::is_integral_v<Stored>, Stored, double>>(stored));
  });
}

Numbers Array::numbers() const {
  Numbers all(count());
  for (int64_t i = 0; Number & number : all) number = (*this)[i++];
  return all;
}

}  // namespace cj::graph
