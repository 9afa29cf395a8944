// Streams, and the events recorded in them.
#include "tests/simulator/driver/exports.h"
#include "tests/simulator/driver/state.h"

namespace cj::simulator {
namespace {

CUresult stream_id(CUstream stream, unsigned long long* id) {
  return guarded<Needs::context>([&](State& all) {
    require(all.capturing != stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
    queue_of(stream);
    *id = reinterpret_cast<std::uintptr_t>(stream);
  });
}
CUresult stream_create(CUstream* stream, unsigned) {
  return guarded<Needs::context>(
      [&](State& all) { all.streams[*stream = reinterpret_cast<CUstream>(&all.stream_handles.emplace_back())]; });
}
CUresult synchronize(CUstream stream) {
  return guarded<Needs::context>([&](State& all) {
    ++all.counters.synchronizations;
    drain(stream);
  });
}
CUresult synchronize_context() {
  return guarded<Needs::context>([&](State& all) {
    for (const auto& [stream, queue] : all.streams) drain(stream);
  });
}

std::optional<std::int64_t>& clock_of(CUevent event) { return *reinterpret_cast<std::optional<std::int64_t>*>(event); }
CUresult event_create(CUevent* event, unsigned) {
  return guarded<Needs::context>([&](State& all) { *event = reinterpret_cast<CUevent>(&all.events.emplace_back()); });
}
CUresult event_destroy(CUevent event) {
  return guarded<Needs::context>(
      [&](State& all) { all.events.remove_if([&](const auto& clock) { return &clock == &clock_of(event); }); });
}
/// The clock is no time: it counts the bytes that have passed through global memory.
CUresult event_record(CUevent event, CUstream stream) {
  return guarded<Needs::context>([&](State& all) {
    clock_of(event).reset();
    queue_of(stream).emplace_back([event, &all] { clock_of(event) = all.counters.sector_bytes; });
  });
}
CUresult event_query(CUevent event) {
  return guarded<Needs::context>([&](State&) {
    forbid_capture_unless_relaxed();
    require(clock_of(event).has_value(), CUDA_ERROR_NOT_READY, "the event has not been reached");
  });
}
CUresult event_milliseconds(float* milliseconds, CUevent start, CUevent end) {
  return guarded<Needs::context>([&](State&) {
    require(clock_of(start) && clock_of(end), CUDA_ERROR_NOT_READY, "an event has not been reached");
    *milliseconds = 1e-6F * static_cast<float>(clock_of(end).value_or(0) - clock_of(start).value_or(0));
  });
}

}  // namespace

Exports stream_exports() {
  return {
      EXPORT(cuCtxSynchronize, 2000, synchronize_context),
      EXPORT(cuStreamCreate, 2000, stream_create),
      EXPORT(cuStreamSynchronize, 2000, synchronize),
      EXPORT(cuEventCreate, 2000, event_create),
      EXPORT(cuEventDestroy, 4000, event_destroy),
      EXPORT(cuEventRecord, 2000, event_record),
      EXPORT(cuEventQuery, 2000, event_query),
      EXPORT(cuStreamGetId, 12000, stream_id),
      EXPORT(cuEventElapsedTime, 2000, event_milliseconds),
  };
}

}  // namespace cj::simulator

LINKED(cuStreamCreate, stream_create);
LINKED(cuStreamSynchronize, synchronize);
