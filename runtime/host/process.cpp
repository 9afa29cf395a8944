#include "runtime/host/process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "compiler/support/integers.h"
#include "runtime/host/processors.h"
#include "templates/problem/text.h"

namespace cj {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& settings) {
  const auto name_of = [](std::string_view setting) { return setting.substr(0, setting.find('=')); };
  std::vector<std::string> all = settings;
  for (char** entry = environ; entry && *entry; ++entry) {
    if (std::ranges::count(settings, name_of(*entry), name_of) == 0) all.emplace_back(*entry);
  }
  return all;
}

}  // namespace

Child::Child(const std::vector<std::string>& words, const std::vector<std::string>& settings)
    : errors_(memfd_create("convjit", MFD_CLOEXEC)) {
  const auto fail_to_start = [&](int cause) {
    fail(Fault::unsupported, "cannot start '{}': {}", words.front(), std::generic_category().message(cause));
  };
  // A socket, since writing to a broken pipe would end this process.
  std::array<int, 2> ends{};
  if (errors_ < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start(errno);
  socket_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  const std::vector<std::string> environment = environment_with(settings);
  const std::vector<char*> arguments = pointers_to(words), variables = pointers_to(environment);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, theirs, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors_, STDERR_FILENO);
  int cause = 0;
  on_all_processors(
      [&] { cause = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), variables.data()); });
  posix_spawn_file_actions_destroy(&actions);
  if (cause != 0) fail_to_start(cause);
}

Child::~Child() { stop(); }

int Child::stop() {
  int status = 0;
  const pid_t id = std::exchange(id_, 0);
  // A host that reaps all its children may have given the number to another process.
  if (id == 0 || waitpid(id, &status, WNOHANG) != 0) return status;
  kill(id, SIGKILL);
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

void Child::send(const std::string& line) const {
  const std::string text = line + '\n';
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t sent = ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::optional<std::string> Child::receive(double seconds) {
  while (received_.find('\n') == std::string::npos) {
    pollfd wanted{socket_, POLLIN, 0};
    if (has_ended_ || poll(&wanted, 1, static_cast<int>(std::max(seconds, 0.0) * 1e3) + 1) <= 0) return std::nullopt;
    std::array<char, 4096> piece{};
    const ssize_t count = recv(socket_, piece.data(), piece.size(), 0);
    has_ended_ = count == 0 || (count < 0 && errno != EINTR);
    received_.append(piece.data(), std::max<ssize_t>(count, 0));
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

std::string Child::last_words() {
  const int status = stop();
  std::string tail(1024, '\0');
  const off_t start = std::max<off_t>(lseek(errors_, 0, SEEK_END) - std::ssize(tail), 0);
  tail.resize(std::max<ssize_t>(pread(errors_, tail.data(), tail.size(), start), 0));
  std::vector<std::string_view> lines = lines_of(tail);
  std::erase(lines, "");
  if (!lines.empty()) return std::string(lines.back());
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : fmt::format("exit status {}", WEXITSTATUS(status));
}

}  // namespace cj
