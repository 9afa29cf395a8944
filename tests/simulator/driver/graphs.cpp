// Graphs, whether captured from a stream or built node by node.
#include <algorithm>
#include <utility>

#include "tests/simulator/driver/exports.h"
#include "tests/simulator/driver/state.h"

namespace cj::simulator {
namespace {

CUresult begin_capture(CUstream stream, CUstreamCaptureMode) {
  return guarded<Needs::context>([&](State& all) {
    forbid_capture();
    all.graphs.emplace_back();
    all.capturing = stream;
  });
}
CUresult end_capture(CUstream, CUgraph* graph) {
  return guarded<Needs::context>([&](State& all) {
    *graph = reinterpret_cast<CUgraph>(&all.graphs.back());
    all.capturing.reset();
  });
}
CUresult is_capturing(CUstream stream, CUstreamCaptureStatus* status) {
  return guarded<Needs::context>([&](State& all) {
    *status = all.capturing == stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}
CUresult exchange_capture_mode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}
CUresult graph_create(CUgraph* graph, unsigned) {
  return guarded<Needs::context>(
      [&](State& all) { *graph = reinterpret_cast<CUgraph>(&all.built_graphs.emplace_back()); });
}
CUresult add_kernel_node(CUgraphNode* node, CUgraph graph, const CUgraphNode* earlier, size_t count,
                         const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return guarded<Needs::context>([&](State&) {
    Work& work = *reinterpret_cast<Work*>(graph);
    require(work.empty() ? count == 0 : count == 1 && *earlier == reinterpret_cast<CUgraphNode>(&work.back()),
            CUDA_ERROR_NOT_SUPPORTED, "the simulator's graphs are chains");
    *node = reinterpret_cast<CUgraphNode>(&work.emplace_back(work_of(*kernel)));
  });
}
CUresult set_kernel_node(CUgraphExec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return guarded<Needs::context>([&](State& all) {
    *reinterpret_cast<Work::pointer>(node) = work_of(*kernel);
    ++all.counters.updated_nodes;
  });
}
CUresult instantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return guarded<Needs::context>([&](State&) { *executable = reinterpret_cast<CUgraphExec>(graph); });
}
/// A graph and its executable are the same work, which is kept.
template <class Handle>
CUresult destroy_graph(Handle graph) {
  return guarded<Needs::context>(
      [&](State&) { require(graph != nullptr, CUDA_ERROR_INVALID_VALUE, "the graph is null"); });
}
CUresult launch_graph(CUgraphExec graph, CUstream stream) {
  return guarded<Needs::context>([&](State& all) {
    require(all.capturing != stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
    std::ranges::copy(*reinterpret_cast<Work*>(graph), std::back_inserter(queue_of(stream)));
    ++all.counters.launches;
  });
}

}  // namespace

Exports graph_exports() {
  return {
      EXPORT(cuStreamBeginCapture, 10010, begin_capture),
      EXPORT(cuStreamEndCapture, 10000, end_capture),
      EXPORT(cuGraphInstantiateWithFlags, 11040, instantiate),
      EXPORT(cuGraphLaunch, 10000, launch_graph),
      EXPORT(cuGraphDestroy, 10000, destroy_graph<CUgraph>),
      EXPORT(cuGraphExecDestroy, 10000, destroy_graph<CUgraphExec>),
      EXPORT(cuStreamIsCapturing, 10000, is_capturing),
      EXPORT(cuThreadExchangeStreamCaptureMode, 10010, exchange_capture_mode),
      EXPORT(cuGraphCreate, 10000, graph_create),
      EXPORT(cuGraphAddKernelNode, 12000, add_kernel_node),
      EXPORT(cuGraphExecKernelNodeSetParams, 12000, set_kernel_node),
  };
}

}  // namespace cj::simulator
