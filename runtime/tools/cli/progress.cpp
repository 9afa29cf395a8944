#include "runtime/tools/cli/progress.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "compiler/support/environment.h"

namespace cj::cli {
namespace {

constexpr const char* clear_line = "\r\x1b[K";

void take_leave(int signal) {
  constexpr std::string_view message = "\nconvjit: interrupted; the same command goes on from here\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  (void)std::signal(signal, SIG_DFL);
  (void)std::raise(signal);
}

bool has_lost_reader() {
  pollfd output{STDOUT_FILENO, 0, 0};
  return poll(&output, 1, 0) > 0 && (output.revents & (POLLERR | POLLHUP)) != 0;
}

}  // namespace

Progress::Progress(bool serves_program)
    : serves_program_(serves_program), is_on_terminal_(isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb") {
  if (std::signal(SIGINT, take_leave) == SIG_IGN) (void)std::signal(SIGINT, SIG_IGN);
}

Progress::~Progress() {
  if (is_on_terminal_) (void)std::fputs(clear_line, stderr);
}

void Progress::print(const std::string& line) const {
  fmt::print(stderr, "{}{}\n", is_on_terminal_ ? clear_line : "", line);
}

void Progress::progress(const tune::Job& job, size_t done, size_t count, double seconds_left) {
  constexpr double frame_seconds = 0.2;
  constexpr size_t bar_width = 24;
  if (serves_program_ && has_lost_reader()) (void)std::raise(SIGTERM);
  if (!is_on_terminal_ || tune::now() < drawn_ + frame_seconds) return;
  drawn_ = tune::now();
  const auto filled = static_cast<size_t>(bar_width * (drawn_ - start_) / (drawn_ - start_ + seconds_left + 1e-9));
  const auto left = static_cast<int64_t>(std::ceil(seconds_left));
  winsize size{};
  const int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
  // A line that wrapped could not be drawn over.
  fmt::print(stderr, "{}{:.{}}", clear_line,
             fmt::format("[{:-<{}}] {}:{:02} left, {} of {}: {}", std::string(filled, '#'), bar_width, left / 60,
                         left % 60, done + 1, count, job.label()),
             columns - 1);
}

void Progress::finished(const tune::Job& job, size_t done, size_t count) {
  if (job.failure) return note(fmt::format("{}: {}", job.label(), job.failure->what()));
  if (is_on_terminal_ || !job.record) return;
  print(fmt::format("{} of {}: {}: {}", done, count, job.label(),
                    job.was_recorded
                        ? "another session has tuned it"
                        : fmt::format("{:.2f}x, of {} candidates", job.record->speedup(), job.record->candidates)));
}

void Progress::note(const std::string& text) { print("convjit: " + notes.emplace_back(text)); }

}  // namespace cj::cli
