#include "compiler/support/library.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdlib>

#include "compiler/support/environment.h"
#include "compiler/support/integers.h"

namespace cj {

Library::Library(const char* title, const char* variable, const std::vector<std::string>& files, std::string advice,
                 bool apart)
    : title_(title), advice_(std::move(advice)) {
  const std::string named = environment(variable);
  std::string first_cause;
  for (const std::string& file : named.empty() ? files : std::vector{named}) {
    handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | (apart ? RTLD_DEEPBIND : 0));
    if (handle_) return;
    if (first_cause.empty()) first_cause = dlerror();
  }
  reject(fmt::format("cannot be loaded{}{} ({})", named.empty() ? "" : " from ", named.empty() ? "" : variable,
                     first_cause));
}

void* Library::find(const char* symbol) const { return dlsym(handle_, symbol); }

std::string Library::path() const {
  const link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void Library::reject(std::string_view cause) const { fail(Fault::unsupported, "{} {}; {}", title_, cause, advice_); }

void Library::close_at_exit() const {
  const auto close = [](int, void* closure) {
    const Library& library = *static_cast<const Library*>(closure);
    library.is_closed_ = true;
    constexpr int most_milliseconds = 10'000;  // a user may be stuck on what has been destroyed already
    for (int i = 0; i < most_milliseconds && library.users_ > 0; ++i) usleep(1000);
  };
  on_exit(close, const_cast<Library*>(this));
}

CompilerInUse::CompilerInUse(const Library& library) : library_(library) {
  if (library.uses_ == 0) library.close_at_exit();
  ++library.users_;
  if (!library.is_closed_) return;
  --library.users_;
  fail(Fault::unsupported, "{} cannot be used, since the process is exiting", library.title_);
}

CompilerInUse::~CompilerInUse() {
  // The latest exit handler runs first, and the early uses make more globals.
  if (is_power_of_two(++library_.uses_)) library_.close_at_exit();
  --library_.users_;
}

}  // namespace cj
