// A unit for GPUs: its CUBINs, their loading on each device's first use, and the launches.
#include <convjit/convjit.h>

#include "compiler/cuda/source.h"
#include "runtime/jit/backends.h"
#include "runtime/jit/sequence.h"
#include "runtime/tools/aot/unit.h"

namespace cj::aot {
namespace {

using cuda::MapEncoding;
using llvm::integer;
using llvm::Typed;

constexpr int most_devices = 64;

Typed word(int64_t number) { return integer(number, "i32"); }

/// A model's launches, from those of its distinct steps.
std::vector<cuda::Launch> launches_of_calls(const Unit::Variant& variant, const std::vector<cuda::Launch>& distinct) {
  std::vector<size_t> firsts{0};
  for (const ir::Program& program : variant.programs) firsts.push_back(firsts.back() + program.stages.size());
  std::vector<cuda::Launch> launches;
  for (const graph::Linked::Call& call : variant.calls) {
    for (size_t i = firsts[call.step]; i < firsts[call.step + 1]; ++i) {
      if (distinct[i].phase == call.phase) launches.push_back(as_called(distinct[i], call));
    }
  }
  return launches;
}

// Each device has a row of handles: its context, and for each variant its module and every stage's two functions.
// The module is stored last, and so says that it is loaded. Threads that race to load it store handles that serve
// alike.
class GpuWriter {
 public:
  GpuWriter(const Unit& unit, Isa processor) : unit_(unit) {
    out_.protect_control_flow(processor);
    for (const Unit::Variant& variant : unit.variants) {
      cuda::Source source = cuda::write_source(variant.programs);
      if (!unit.problem) source.launches = launches_of_calls(variant, source.launches);
      if (source.launches.empty()) continue;
      const std::string label = fmt::format("{}  {}", variant.options.isa, unit.title);
      const cuda::Binary binary = cuda_binary(source.text, variant.options.isa, 0, label);
      // A CUBIN serves one major architecture. For a later one, the driver compiles the PTX.
      images_.push_back(
          {variant.options.isa, source.launches, {constant(binary.cubin), constant(binary.ptx)}, handles_});
      handles_ += 1 + 2 * std::ssize(source.launches);
    }
  }

  std::string write() && {
    out_.global(
        fmt::format("@handles.all = internal global [{} x [{} x ptr]] zeroinitializer", most_devices, handles_));
    for (const Image& image : images_) write_loading(image);
    for (const Entry& entry : entries_of(unit_, "")) write_launches(entry.phase);
    if (!unit_.problem) write_preparing();
    write_entries(out_, unit_, "ptr %stream", [&](ir::Phase phase) { write_entering(phase); });
    return out_.text();
  }

 private:
  struct Image {
    std::string isa;
    std::vector<cuda::Launch> launches;
    std::array<Typed, 2> forms;
    int64_t first_handle;  // of its module; those of its functions follow

    int64_t handle(size_t stage, bool is_narrow) const {
      return first_handle + 1 + 2 * static_cast<int64_t>(stage) + (is_narrow ? 1 : 0);
    }
  };

  /// With a null character after it.
  Typed constant(const std::string& bytes) {
    Typed name{"ptr", fmt::format("@bytes.{}", constants_++)};
    out_.global(fmt::format("{} = private constant {}, align 16", name.name, llvm::bytes_constant(bytes + '\0')));
    return name;
  }
  Typed element(const Typed& array, int64_t number) {
    return out_.value("ptr", "getelementptr ptr, {}, i64 {}", array, number);
  }
  Typed recall(const Typed& row, int64_t number) {
    return out_.value("ptr", "load atomic ptr, {} acquire, align 8", element(row, number));
  }
  Typed is_null(const Typed& pointer) { return out_.value("i1", "icmp eq {}, null", pointer); }
  void keep(const Typed& row, int64_t number, const Typed& place) {
    const Typed handle = out_.value("ptr", "load ptr, {}", place);
    out_.line("store atomic {}, {} release, align 8", handle, element(row, number));
  }
  Typed fails(const char* function, const std::vector<Typed>& arguments) {
    return out_.value("i1", "icmp ne {}, 0", out_.call("i32", function, arguments));
  }
  void check(const char* function, const std::vector<Typed>& arguments) {
    out_.return_if(fails(function, arguments), word(CJ_DEVICE_ERROR));
  }

  void write_loading(const Image& image) {
    out_.function(fmt::format("internal i32 @load.{}(ptr %row) nounwind", image.isa), [&] {
      const Typed module = out_.value("ptr", "alloca ptr"), function = out_.value("ptr", "alloca ptr");
      out_.when(fails("cuModuleLoadData", {module, image.forms[0]}), [&] {
        const Typed result = out_.call("i32", "cuModuleLoadData", {module, image.forms[1]});
        constexpr int out_of_memory = 2;
        out_.return_if(out_.value("i1", "icmp eq {}, {}", result, out_of_memory), word(CJ_DEVICE_ERROR));
        out_.return_if(out_.value("i1", "icmp ne {}, 0", result), word(CJ_UNSUPPORTED));
      });
      for (size_t i = 0; i < image.launches.size(); ++i) {
        const cuda::Launch& launch = image.launches[i];
        for (const bool is_narrow : {false, true}) {
          check("cuModuleGetFunction", {function, out_.value("ptr", "load ptr, {}", module),
                                        constant(is_narrow ? launch.narrow_function : launch.function)});
          if (launch.must_ask_for_shared_memory()) {
            // A later GPU may have less of it.
            const Typed lacks =
                fails("cuFuncSetAttribute", {out_.value("ptr", "load ptr, {}", function),
                                             word(cuda::Launch::shared_bytes_attribute), word(launch.shared_bytes)});
            out_.when(lacks, [&] { out_.call("i32", "cuModuleUnload", {out_.value("ptr", "load ptr, {}", module)}); });
            out_.return_if(lacks, word(CJ_UNSUPPORTED));
          }
          keep(row_, image.handle(i, is_narrow), function);
        }
      }
      keep(row_, image.first_handle, module);
      out_.line("ret {}", word(CJ_SUCCESS));
    });
  }

  void write_encoding(const Typed& to, const MapEncoding& map, const Typed& address) {
    const auto array = [&](const auto& numbers) {
      return constant({reinterpret_cast<const char*>(numbers.data()), sizeof numbers});
    };
    const Typed tensor = out_.cast("inttoptr", address, "ptr");
    std::vector<Typed> arguments{to,     word(map.type),     word(map.rank),
                                 tensor, array(map.extents), array(map.byte_strides)};
    if (map.is_im2col)
      arguments.insert(arguments.end(),
                       {array(map.lower_corner), array(map.upper_corner), word(map.box[0]), word(map.box[1])});
    else
      arguments.push_back(array(map.box));
    arguments.insert(arguments.end(), {array(map.steps), word(MapEncoding::interleave), word(MapEncoding::swizzle),
                                       word(MapEncoding::l2_promotion), word(MapEncoding::filling)});
    check(map.is_im2col ? "cuTensorMapEncodeIm2col" : "cuTensorMapEncodeTiled", arguments);
  }

  void write_launch(const Image& image, size_t stage, const Typed& values, const Typed& maps, const Typed& parameters) {
    const cuda::Launch& launch = image.launches[stage];
    Typed excess = integer(0);
    for (int64_t i = 0; const auto& [argument, byte_offset, alignment, map] : launch.parameters) {
      const Typed base = out_.value("i64", "load i64, {}", element(arguments_, argument));
      const Typed address = out_.value("i64", "add {}, {}", base, byte_offset), place = element(values, i);
      out_.line("store {}, {}", address, place);
      excess = out_.value("i64", "or {}, {}", excess, out_.value("i64", "urem {}, {}", address, alignment).name);
      const Typed room = element(maps, i * MapEncoding::bytes / 8);
      out_.line("store {}, {}", map ? room : place, element(parameters, i++));
      if (map) out_.when(out_.value("i1", "icmp eq {}, 0", excess), [&] { write_encoding(room, *map, address); });
    }
    const Typed wide = recall(row_, image.handle(stage, false)), narrow = recall(row_, image.handle(stage, true));
    const Typed function =
        out_.value("ptr", "select {}, {}, {}", out_.value("i1", "icmp eq {}, 0", excess), wide, narrow);
    check("cuLaunchKernel", {function,
                             word(launch.tasks),
                             word(1),
                             word(1),
                             word(launch.threads),
                             word(1),
                             word(1),
                             word(launch.shared_bytes),
                             {"ptr", "%stream"},
                             parameters,
                             {"ptr", "null"}});
  }

  void write_launches(ir::Phase phase) {
    size_t most_parameters = 1;
    for (const Image& image : images_) {
      for (const cuda::Launch& launch : image.launches)
        most_parameters = std::max(most_parameters, launch.parameters.size());
    }
    out_.function(fmt::format("internal {} nounwind", launches_function(phase)), [&] {
      const Typed values = out_.value("ptr", "alloca [{} x i64]", most_parameters),
                  maps = out_.value("ptr", "alloca [{} x i8], align {}", most_parameters * MapEncoding::bytes,
                                    MapEncoding::alignment),
                  parameters = out_.value("ptr", "alloca [{} x ptr]", most_parameters);
      for (const Image& image : images_) {
        const Typed is_loaded = out_.value("i1", "icmp ne {}, null", recall(row_, image.first_handle));
        out_.when(is_loaded, [&] {
          for (size_t i = 0; i < image.launches.size(); ++i) {
            if (image.launches[i].phase == phase) write_launch(image, i, values, maps, parameters);
          }
        });
        out_.return_if(is_loaded, word(CJ_SUCCESS));
      }
      for (const Image& image : images_) {
        const Typed status = out_.value("i32", "call i32 @load.{}(ptr %row)", image.isa);
        out_.when(out_.value("i1", "icmp eq {}, 0", status),
                  [&] { out_.return_if({"i1", "true"}, out_.value("i32", "call {}", launches_function(phase))); });
        out_.return_if(out_.value("i1", "icmp ne {}, {}", status, word(CJ_UNSUPPORTED).name), status);
      }
      out_.line("ret {}", word(images_.empty() ? CJ_SUCCESS : CJ_UNSUPPORTED));
    });
  }
  static std::string launches_function(ir::Phase phase) {
    return fmt::format("i32 @launch.{}(ptr %row, ptr %arguments, ptr %stream)", static_cast<int>(phase));
  }

  int64_t bytes_of_literal(size_t number) const { return std::ssize(unit_.literals[number].bytes()); }
  void set_literal(size_t number, const Typed& start, int64_t offset) {
    out_.line("store {}, {}", out_.value("ptr", "getelementptr i8, {}, i64 {}", start, offset),
              element(arguments_, static_cast<int64_t>(unit_.arguments.size() + number)));
  }
  /// A model keeps its pool of small literals at the end of `packed`.
  void find_pool() {
    const size_t packed = unit_.arguments.size() - 2;
    set_literal(
        0, out_.value("ptr", "load ptr, {}", element(arguments_, static_cast<int64_t>(packed))),
        static_cast<int64_t>(unit_.arguments[packed].bytes()) - round_up(bytes_of_literal(0), cache_line_bytes));
  }

  /// The other literals are on the device only while the model prepares.
  void write_preparing() {
    std::vector<int64_t> offsets{0, 0};
    for (size_t i = 1; i < unit_.literals.size(); ++i)
      offsets.push_back(round_up(offsets.back() + bytes_of_literal(i), cache_line_bytes));
    const char* const parameters = "ptr %row, ptr %arguments, ptr %stream";
    out_.function(fmt::format("internal i32 @prepare.with(ptr %memory, {}) nounwind", parameters), [&] {
      for (size_t i = 0; i < unit_.literals.size(); ++i) {
        if (i > 0) set_literal(i, {"ptr", "%memory"}, offsets[i]);
        if (bytes_of_literal(i) == 0) continue;
        check("cuMemcpyHtoD_v2",
              {out_.value("ptr", "load ptr, {}", element(arguments_, static_cast<int64_t>(unit_.arguments.size() + i))),
               {"ptr", fmt::format("@literal.{}", i)},
               integer(bytes_of_literal(i))});
      }
      check("cuStreamSynchronize", {{"ptr", "null"}});  // a copy returns once its bytes are staged
      const Typed status = out_.value("i32", "call {}", launches_function(ir::Phase::prepare));
      check("cuStreamSynchronize", {{"ptr", "%stream"}});
      out_.line("ret {}", status);
    });
    out_.function(fmt::format("internal {} nounwind", preparing_function), [&] {
      const Typed place = out_.value("ptr", "alloca ptr");
      check("cuMemAlloc_v2", {place, integer(std::max<int64_t>(offsets.back(), 1))});
      const Typed memory = out_.value("ptr", "load ptr, {}", place),
                  status = out_.value("i32", "call i32 @prepare.with({}, {})", memory, parameters);
      out_.call("i32", "cuMemFree_v2", {memory});
      out_.line("ret {}", status);
    });
  }
  static constexpr const char* preparing_function = "i32 @prepare.model(ptr %row, ptr %arguments, ptr %stream)";

  /// The launches run in the primary context of the current context's device, or else of device 0.
  void write_entering(ir::Phase phase) {
    const Typed place = out_.value("ptr", "alloca ptr");
    out_.when(fails("cuCtxGetDevice", {place}), [&] {
      out_.return_if(fails("cuInit", {word(0)}), word(CJ_UNSUPPORTED));
      check("cuDeviceGet", {place, word(0)});
    });
    const Typed device = out_.value("i32", "load i32, {}", place);
    out_.return_if(out_.value("i1", "icmp uge {}, {}", device, most_devices), word(CJ_UNSUPPORTED));
    out_.line("%row = getelementptr [{} x ptr], ptr @handles.all, {}", handles_, device);
    out_.when(is_null(recall(row_, 0)), [&] {
      check("cuDevicePrimaryCtxRetain", {place, device});
      keep(row_, 0, place);
    });
    check("cuCtxPushCurrent_v2", {recall(row_, 0)});
    if (!unit_.problem) find_pool();
    const Typed status =
        out_.value("i32", "call {}",
                   !unit_.problem && phase == ir::Phase::prepare ? preparing_function : launches_function(phase));
    out_.call("i32", "cuCtxPopCurrent_v2", {place});
    out_.line("ret {}", status);
  }

  const Unit& unit_;
  const Typed row_{"ptr", "%row"}, arguments_{"ptr", "%arguments"};
  llvm::Writer out_;
  std::vector<Image> images_;
  int64_t handles_ = 1, constants_ = 0;
};

}  // namespace

std::string gpu_source(const Unit& unit, Isa processor) { return GpuWriter(unit, processor).write(); }

}  // namespace cj::aot
