// Memory for kernels: single buffers, and workspaces.
#pragma once

#include <convjit/error.hpp>
#include <cstddef>
#include <limits>
#include <memory>
#include <new>
#include <span>
#include <type_traits>

namespace convjit {

/// Memory that is aligned as `packed` and `scratch` must be.
class Buffer {
 public:
  explicit Buffer(std::size_t bytes = 0) : bytes_(::operator new(bytes, alignment)), size_(bytes) {}
  void* data() { return bytes_.get(); }
  const void* data() const { return bytes_.get(); }
  std::size_t size() const { return bytes_ ? size_ : 0; }

 private:
  static constexpr std::align_val_t alignment{64};
  struct Free {
    void operator()(void* bytes) const { ::operator delete(bytes, alignment); }
  };
  std::unique_ptr<void, Free> bytes_;
  std::size_t size_;
};

/// Memory on a GPU.
class DeviceBuffer {
 public:
  explicit DeviceBuffer(std::size_t bytes = 0, int device = 0) : memory_(nullptr, Free{device}), size_(bytes) {
    void* memory = nullptr;
    if (bytes > 0) detail::check(cj_device_allocate(device, bytes, &memory));
    memory_.reset(memory);
  }
  void* data() { return memory_.get(); }
  const void* data() const { return memory_.get(); }
  std::size_t size() const { return memory_ ? size_ : 0; }

  // These copy all of its bytes, and return when they are there.
  void upload(const void* host) { detail::check(cj_device_upload(memory_.get_deleter().device, data(), host, size())); }
  void download(void* host) const {
    detail::check(cj_device_download(memory_.get_deleter().device, host, data(), size()));
  }

 private:
  struct Free {
    int device;
    void operator()(void* memory) const { cj_device_free(device, memory); }
  };
  std::unique_ptr<void, Free> memory_;
  std::size_t size_;
};

struct WorkspaceOptions {
  std::optional<int> device{};  // by default, or at -1, the host
  std::optional<std::size_t> limit{};
  bool check = false;
};

/// An arena that learns its size in its first scope, and then allocates nothing. It is for one thread at a time.
class Workspace {
 public:
  /// What is taken from the workspace while this is its latest scope lasts until this ends.
  class Scope {
   public:
    explicit Scope(Workspace& workspace) : handle_(workspace.handle()) { detail::check(cj_workspace_enter(handle_)); }
    // If the workspace cannot grow now, the allocation that lacks memory later will say so.
    ~Scope() { cj_workspace_leave(handle_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    cj_workspace* handle_;
  };

  explicit Workspace(const std::string& name, const WorkspaceOptions& options = {}) {
    const std::string keys = (options.device ? " device=" + std::to_string(*options.device) : "") +
                             (options.limit ? " limit=" + std::to_string(*options.limit) : "") +
                             (options.check ? " check=1" : "");
    cj_workspace* created = nullptr;
    detail::check(cj_workspace_create(detail::text_of(name).c_str(), keys.c_str(), &created));
    handle_.reset(created);
  }

  cj_workspace* handle() const { return handle_.get(); }
  std::size_t peak_bytes() const { return cj_workspace_peak_bytes(handle()); }
  std::size_t allocations() const { return cj_workspace_allocations(handle()); }

  /// The elements hold anything.
  template <class Element = std::byte>
    requires std::is_trivially_copyable_v<Element>
  std::span<Element> allocate(std::size_t count) {
    if (count > std::numeric_limits<std::size_t>::max() / sizeof(Element))
      throw Error(CJ_OUT_OF_MEMORY, "the size overflows");
    void* memory = nullptr;
    detail::check(cj_workspace_allocate(handle(), count * sizeof(Element), &memory));
    return {static_cast<Element*>(memory), count};
  }
  /// Returns the copy in `other`, which takes the tensor's place.
  template <class Element>
  std::span<Element> move_to(Workspace& other, std::span<Element> tensor, const cj_execution* how = nullptr) {
    void* memory = const_cast<std::remove_const_t<Element>*>(tensor.data());
    detail::check(cj_workspace_move(handle(), other.handle(), &memory, tensor.size_bytes(), how));
    return {static_cast<Element*>(memory), tensor.size()};
  }
  /// Throws unless the tensor is in an open scope of this workspace.
  template <class Element>
  void check(std::span<Element> tensor) const {
    detail::check(cj_workspace_check(handle(), tensor.data(), tensor.size_bytes()));
  }

 private:
  struct Destroy {
    void operator()(cj_workspace* workspace) const { cj_workspace_release(workspace); }
  };
  std::unique_ptr<cj_workspace, Destroy> handle_;
};

}  // namespace convjit
