// The memory of all workspaces that are in the checking mode.
#pragma once

#include <optional>
#include <string>

namespace cj::watch {

/// Cheap enough to ask on every call.
bool is_active();

/// The device is -1 for the host.
void add(const void* memory, size_t bytes, const std::string& workspace, int device);
/// `cause` goes on from "is from workspace 'NAME', ".
void retire(const void* memory, const std::string& cause);
void forget(const void* memory) noexcept;

std::optional<std::string> owner_of(const void* memory);
/// Throws if the memory is watched, and is retired, too short, or on another device.
void check(std::string_view subject, const void* memory, size_t bytes, int device);

}  // namespace cj::watch
