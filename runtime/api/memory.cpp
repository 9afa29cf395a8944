// The C API's device memory and workspaces.
#include "runtime/api/boundary.h"
#include "runtime/memory/workspace.h"

using cj::guarded;
using cj::non_null;
using cj::cuda::Device;

namespace {

template <class Handle>
Handle& workspace_of(Handle* handle) {
  return non_null(handle, "the workspace");
}

void*& cleared(void** memory) { return non_null(memory, "the place for the memory") = nullptr; }

size_t ask(const cj_workspace* workspace, size_t (cj::Workspace::*question)() const) {
  size_t answer = 0;
  guarded([&] { answer = (workspace_of(workspace).*question)(); });
  return answer;
}

}  // namespace

cj_status cj_device_allocate(int device, size_t bytes, void** memory) {
  return guarded([&] {
    void*& place = cleared(memory);
    place = cj::cuda::allocate(Device::numbered(device), bytes);
  });
}
void cj_device_free(int device, void* memory) {
  if (memory) guarded([&] { cj::cuda::release(Device::numbered(device), memory); });
}
cj_status cj_device_upload(int device, void* memory, const void* host, size_t bytes) {
  return guarded([&] { cj::cuda::upload(Device::numbered(device), memory, host, bytes); });
}
cj_status cj_device_download(int device, void* host, const void* memory, size_t bytes) {
  return guarded([&] { cj::cuda::download(Device::numbered(device), host, memory, bytes); });
}

cj_status cj_workspace_create(const char* name, const char* options, cj_workspace** workspace) {
  return guarded([&] {
    non_null(workspace, "the place for the workspace") = nullptr;
    *workspace = new cj_workspace{{&non_null(name, "the name"), options ? options : ""}};
  });
}
void cj_workspace_release(cj_workspace* workspace) { delete workspace; }

cj_status cj_workspace_enter(cj_workspace* workspace) {
  return guarded([&] { workspace_of(workspace).enter(); });
}
cj_status cj_workspace_leave(cj_workspace* workspace) {
  return guarded([&] { workspace_of(workspace).leave(); });
}
cj_status cj_workspace_allocate(cj_workspace* workspace, size_t bytes, void** memory) {
  return guarded([&] {
    void*& place = cleared(memory);
    place = workspace_of(workspace).allocate(bytes);
  });
}
cj_status cj_workspace_move(cj_workspace* from, cj_workspace* to, void** memory, size_t bytes,
                            const cj_execution* how) {
  return guarded([&] {
    cj::check_execution(how);
    void*& place = non_null(memory, "the place for the memory");
    place = workspace_of(from).move_to(workspace_of(to), place, bytes, how ? how->stream : nullptr, !how);
  });
}
cj_status cj_workspace_check(const cj_workspace* workspace, const void* memory, size_t bytes) {
  return guarded([&] { workspace_of(workspace).require_live(memory, bytes); });
}

size_t cj_workspace_peak_bytes(const cj_workspace* workspace) { return ask(workspace, &cj::Workspace::peak_bytes); }
size_t cj_workspace_allocations(const cj_workspace* workspace) { return ask(workspace, &cj::Workspace::allocations); }
