// Each output depends on its own window alone, on data that is far from normal, under every kind of schedule.
#include <fmt/ranges.h>

#include "templates/operators.h"
#include "tests/templates/checker.h"

namespace cj::test {
namespace {

using measure::Array;
using ::testing::IsSupersetOf;

/// The input and the filter of a forward or a backward-data pass.
struct Data {
  Array x, w;
  int64_t width, plane, taps;  // of x, and of one kernel
  double largest, least;       // among the type's normal numbers

  void scale_x(const std::function<double(int64_t)>& factor) {
    for (int64_t i = 0; i < std::ssize(x); ++i) x[i] *= factor(i);
  }
  void scale_w(double factor) {
    for (double& weight : w) weight *= factor;
  }
};

class Layer {
 public:
  Layer(const std::string& text, std::string_view options)
      : problem_(parse_problem(text)),
        options_(parse_options(options)),
        is_forward_(text.find("backward_data") == std::string::npos) {
    options_.may_fall_back = false;
  }

  Data normal_data(int seed = 1) const {
    const measure::Arrays all = measure::random_tensors(problem_->arguments(), seed);
    const auto extents = [&](std::string_view name) {
      const auto holds_it = [&](const Argument& one) { return !one.is_pattern() && one.tensor_name() == name; };
      return std::ranges::find_if(problem_->arguments(), holds_it)->layout.extents;
    };
    const Extents x = extents(source()), w = extents("w");
    const bool is_wide = problem_->scalar() == ir::Scalar::f64;
    return {all.at(source()),
            all.at("w"),
            x[dim::width],
            x[2] * x[3] * x[4],
            w[2] * w[3] * w[4],
            is_wide ? 0x1p1023 : 0x1p127,
            is_wide ? 0x1p-1022 : 0x1p-126};
  }

  /// The best of each variant, and of each size of Winograd's patches.
  std::vector<std::string> schedules() const {
    std::map<std::string, std::string> best;
    for (const Candidate& one : problem_->candidates(options_.target, 100000)) {
      const bool has_patches = one.schedule.find("winograd") != std::string::npos;
      best.try_emplace(one.schedule.substr(0, one.schedule.find(has_patches ? ",tile" : ":")), one.schedule);
    }
    std::vector<std::string> all;
    all.reserve(best.size());
    for (const auto& [kind, schedule] : best) all.push_back(schedule);
    return all;
  }

  Array run(const std::string& schedule, const Data& data) {
    std::shared_ptr<const Kernel>& kernel = kernels_[options_.schedule = schedule];
    if (!kernel) kernel = specialize(*problem_, options_);
    const measure::Trial trial(kernel, tensors(data.x, data.w));
    trial.run();
    return trial.read(result());
  }
  Array exact(const Array& x, const Array& w) const {
    return measure::reference(*problem_, tensors(x, w)).at(result()).values;
  }

  /// Under each schedule: within the bound on every output, and not finite exactly where the plain sum is not.
  void check(Data data, double tolerance = 1) {
    for (Array* array : {&data.x, &data.w}) {
      for (double& number : *array) number = measure::rounded_to(problem_->scalar(), number);
    }
    const Array expected = exact(data.x, data.w), bounds = bounds_for(data);
    for (const std::string& schedule : schedules()) {
      const Array got = run(schedule, data);
      int wrong = 0;
      for (size_t i = 0; i < got.size(); ++i) {
        const bool is_same = got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]));
        wrong += is_same || std::abs(got[i] - expected[i]) <= tolerance * bounds[i] ? 0 : 1;
      }
      EXPECT_EQ(wrong, 0) << problem_->canonical() << "  " << options_.canonical();
    }
  }

 private:
  std::string source() const { return is_forward_ ? "x" : "dy"; }
  std::string result() const { return is_forward_ ? "y" : "dx"; }
  measure::Arrays tensors(const Array& x, const Array& w) const {
    measure::Arrays all = others_;
    all[source()] = x;
    all["w"] = w;
    return all;
  }

  /// The largest norm of a filter stands in for each one's.
  Array bounds_for(const Data& data) const {
    const auto squared = [](Array array) {
      double unit = 0;
      for (double& number : array) unit = std::max(unit, std::abs(number = std::isfinite(number) ? number : 0));
      for (double& number : array) number = unit > 0 ? std::pow(number / unit, 2) : 0;
      return std::pair(array, unit);
    };
    const auto [x, x_unit] = squared(data.x);
    const auto [w, w_unit] = squared(data.w);
    const double filter = w_unit * std::sqrt(std::ranges::max(exact(Array(x.size(), 1), w)));
    Array bounds = exact(x, Array(w.size(), 1));
    for (double& bound : bounds)
      bound = (problem_->scalar() == ir::Scalar::f64 ? 1e-12 : 1e-4) * filter * x_unit * std::sqrt(bound);
    return bounds;
  }

  std::unique_ptr<const Problem> problem_;
  Options options_;
  bool is_forward_;
  measure::Arrays others_ = measure::random_tensors(problem_->arguments(), 1);
  std::map<std::string, std::shared_ptr<const Kernel>> kernels_;
};

constexpr std::array layers{
    "conv input=2x20x17x19 filters=18 kernel=3 pad=1 layout=nhwc w.constant=1",
    "conv input=1x17x15x38 filters=9 kernel=3 pad=1",
    "conv input=1x32x11x9 filters=16 kernel=5 pad=2 groups=2 layout=nchw8c type=f64",
    "conv input=2x16x15x16 filters=16 kernel=3 stride=2 pad=1 layout=chwn",
    "conv input=2x16x130 filters=16 kernel=3 layout=nhwc",
    "conv input=1x16x22x20 filters=16 kernel=4 stride=2 pad=1 pass=backward_data",
    "conv input=1x3x30x27 filters=16 kernel=7 stride=2 pad=3 pass=backward_data layout=nhwc w.constant=1",
    "conv_transpose input=2x9x9x8 filters=2 kernel=3x2 stride=2x3 pad=1x0",
    "conv input=1x9x19x23 filters=8 kernel=3 dilation=2x3 pad=2x3",
    "conv input=1x8x5x9x14 filters=9 kernel=3 pad=1 layout=nhwc w.constant=1",
    "conv input=1x9x150 filters=8 kernel=11 dilation=2 pad=10 pass=backward_data"};

class Locality : public ::testing::TestWithParam<std::string> {
 protected:
  static void for_each_layer(const std::function<void(Layer&, Data)>& check) {
    // Other back ends than x86 are slow to compile or to run.
    const bool takes_all = GetParam().starts_with("backend=x86") || cases(0, 1) == 1;
    for (const char* text : takes_all ? std::vector(layers.begin(), layers.end()) : std::vector{layers[0], layers[6]}) {
      Layer layer(text, GetParam() + " threads=2");
      check(layer, layer.normal_data());
    }
  }
};

TEST_P(Locality, AnOutputIsBoundByItsOwnWindow) {
  using Change = std::function<void(Data&)>;
  const auto one_element = [](double value) -> Change { return [=](Data& d) { d.x[d.x.size() * 3 / 7] = value; }; };
  const auto far_half = [](double factor) -> Change {
    return [=](Data& d) { d.scale_x([&](int64_t i) { return i % d.width < d.width / 2 ? 1 : factor; }); };
  };
  const std::map<std::string, Change> changes{
      {"a NaN", one_element(NAN)},
      {"an infinity", one_element(-INFINITY)},
      {"a fill value", one_element(1e20)},
      {"NaNs everywhere", [](Data& d) { d.scale_x([](int64_t i) { return i % 61 == 0 ? NAN : 1; }); }},
      {"hot pixels",
       [](Data& d) {
         d.scale_x([&](int64_t i) { return i % d.plane % 53 == 20 ? std::pow(3, i % d.plane % 11) : 1; });
       }},
      {"silence", far_half(0)},
      {"a quiet half", far_half(1e-5)},
      {"silence beside what squares to nothing",
       [&](Data& d) { far_half(0)(d), d.scale_x([&](int64_t) { return std::pow(d.least, 0.7); }); }},
      {"near overflow", [](Data& d) { d.scale_x([&](int64_t) { return d.largest / 16; }), d.scale_w(0x1p-12); }},
      {"a huge filter", [](Data& d) { d.scale_x([](int64_t) { return 0x1p-12; }), d.scale_w(d.largest / 16); }},
      {"one subnormal filter", [](Data& d) {
         d.scale_x([](int64_t) { return 0x1p30; });
         for (double& weight : d.w) weight *= &weight == d.w.data() ? 0.3 : d.least / 1024;
       }}};
  std::set<std::string> variants;
  for_each_layer([&](Layer& layer, const Data& normal) {
    for (const auto& [name, change] : changes) {
      SCOPED_TRACE(name);
      Data data = normal;
      change(data);
      layer.check(data);
    }
    for (const std::string& schedule : layer.schedules()) variants.emplace(variant_name(schedule));
  });
  EXPECT_THAT(variants, IsSupersetOf({"winograd", "merged/winograd", "merged/direct", "col2im/direct"}));
}

TEST_P(Locality, CountsAreWhole) {
  for_each_layer([](Layer& layer, Data data) {
    for (double& x : data.x) x = std::round(20 * x);
    for (double& w : data.w) w = std::round(3 * w);
    layer.check(data, 0);
  });
}

TEST_P(Locality, AnInputUnderAMasksZerosChangesNoBit) {
  for_each_layer([](Layer& layer, const Data& normal) {
    for (const bool masks_a_tap : {true, false}) {
      // Either one tap of every kernel is zero, or four kernels in five.
      Data data = normal;
      Array is_there(data.w.size()), marks(data.x.size());
      for (int64_t i = 0; i < std::ssize(data.w); ++i)
        data.w[i] *= is_there[i] = (masks_a_tap ? i % data.taps != data.taps - 1 : i / data.taps % 5 == 0) ? 1 : 0;
      Data other = data;
      const size_t place = data.plane + data.plane / 2 + 1;
      other.x[place] += marks[place] = 0.37;
      const Array reached = layer.exact(marks, is_there);
      for (const std::string& schedule : layer.schedules()) {
        const Array first = layer.run(schedule, data), second = layer.run(schedule, other);
        int leaks = 0;
        for (size_t i = 0; i < first.size(); ++i) leaks += reached[i] == 0 && first[i] != second[i] ? 1 : 0;
        EXPECT_EQ(leaks, 0) << schedule;
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Backends, Locality, ::testing::ValuesIn([] {
                           std::vector<std::string> all{"backend=llvm"};
                           for (const std::string& isa : native_isas()) all.push_back("backend=x86 isa=" + isa);
                           return all;
                         }()));

TEST(Guard, AnInfiniteWeightGivesWhatPlainSumsGive) {
  Layer layer("conv input=1x16x60 filters=16 kernel=3", "threads=1");
  Data data = layer.normal_data();
  data.w[100] = INFINITY;
  layer.check(data);
}

TEST(Guard, OrdinaryDataIsLeftToWinogradsMethod) {
  // Plain sums of eighths are exact, and the transforms' are not.
  Layer layer("conv input=1x64x26x45 filters=16 kernel=3 pad=1 layout=nhwc", "threads=1");
  Data data = layer.normal_data();
  for (Array* array : {&data.x, &data.w}) {
    for (double& number : *array) number = std::round(8 * number) / 8;
  }
  const Array exact = layer.exact(data.x, data.w);
  const std::string schedule = "winograd:down=6,across=6,tile=4,vectors=1,panels=1,depth=1,rows=12,columns=24,tasks=1";
  const auto rounded_patches = [&] {
    const Array got = layer.run(schedule, data);
    std::set<size_t> patches;
    for (size_t i = 0; i < got.size(); ++i) {
      if (std::isfinite(got[i]) && got[i] != exact[i]) patches.insert(i / 45 % 26 / 6 * 8 + i % 45 / 6);
    }
    return patches.size();
  };
  EXPECT_EQ(rounded_patches(), 5 * 8);
  data.x[14 * 45 + 20] = NAN;  // within one patch
  EXPECT_EQ(rounded_patches(), 5 * 8 - 1);
}

TEST(Guard, FlatDataUnderAnAveragingFilterKeepsTheBound) {
  for (const char* text :
       {"conv input=1x400x13x13 filters=16 kernel=3 layout=nhwc",
        "conv input=1x16x9x9 filters=400 kernel=3 pass=backward_data", "conv input=1x30000x9 filters=3 kernel=1",
        "conv input=1x2x30040 filters=2 groups=2 kernel=30000 layout=nhwc",
        "conv input=1x1x180x180 filters=1 kernel=171", "conv input=1x3000x3x20 filters=2 kernel=3 w.format=csr",
        "conv input=1x3000x3x4 filters=8 kernel=3 x.format=csr"}) {
    for (const char* options : {"threads=1", "backend=interpreter isa=sm_80"}) {
      const bool is_on_gpu = *options == 'b';
      if (is_on_gpu && !std::string_view(text).ends_with("kernel=1")) continue;
      Layer layer(text, options);
      for (const double weight : {0.1, 0.7}) {
        Data data = layer.normal_data();
        std::ranges::fill(data.x, 1);
        std::ranges::fill(data.w, weight);
        layer.check(data);
      }
    }
  }
}

TEST(Causal, NoBitDependsOnALaterInput) {
  // Time is the outer axis. The other may still be transformed.
  for (const char* keys :
       {"input=1x16x40 kernel=3 pad=causal", "input=1x16x40 kernel=2 pad=same_lower layout=nhwc",
        "input=1x16x20x24 kernel=3 pad=2:0x1 layout=nhwc", "input=1x16x20x24 kernel=3 pad=2:0x1 layout=chwn",
        "input=1x16x40 kernel=3 stride=2 pad=causal round=ceil", "input=1x16x8x6x9 kernel=3 pad=2:0x1x1",
        "input=1x16x200 kernel=3 dilation=8 pad=causal", "input=1x16x30x12 kernel=10x3 pad=9:0x1",
        "input=1x64x400 kernel=3 pad=2:0 x.format=csr"}) {
    Layer layer(fmt::format("conv filters=16 {}", keys), "threads=1");
    Data data = layer.normal_data();
    const int64_t now = data.plane / 2;
    data.scale_x([&](int64_t i) { return i % data.plane < now || i % 2 == 0 ? 1 : 0; });
    Data other = data;
    Array is_later(data.x.size());
    for (int64_t i = 0; i < std::ssize(data.x); ++i) {
      if (i % data.plane >= now) other.x[i] = 1e9 * (is_later[i] = 1);
    }
    const Array reached = layer.exact(is_later, Array(data.w.size(), 1));
    for (const std::string& schedule : layer.schedules()) {
      const Array first = layer.run(schedule, data), second = layer.run(schedule, other);
      for (size_t i = 0; i < first.size(); ++i)
        ASSERT_TRUE(reached[i] > 0 || first[i] == second[i]) << keys << " " << schedule;
    }
  }
}

TEST(Causal, AScheduleThatWouldLookAheadIsRefused) {
  const Checker plane("conv input=1x16x20x24 filters=16 kernel=3 pad=2:0x1", "threads=1");
  const std::string rest = ",tile=4,vectors=1,panels=1,depth=1,rows=4,columns=24,tasks=1";
  EXPECT_TRUE(plane.accepts("winograd:down=1,across=4" + rest));
  EXPECT_FALSE(plane.accepts("winograd:down=2,across=4" + rest));
  const Checker sparse("conv input=1x16x99 filters=16 kernel=3 pad=causal x.format=csr", "threads=1");
  EXPECT_TRUE(sparse.accepts("sparse:piece=9999,scatter=1000000,tasks=1"));
  EXPECT_FALSE(sparse.accepts("sparse:piece=9999,scatter=20000,tasks=1"));
}

TEST(PackedForms, AnotherLengthCanShareOne) {
  const auto id_for = [](int length, const std::string& more) {
    const auto problem =
        parse_problem(fmt::format("conv input=1x256x{} filters=256 kernel=3 stride=2 w.constant=1", length));
    return specialize(*problem, parse_options("backend=interpreter isa=avx512 cpu=zen4 threads=1 " + more))->packed_id;
  };
  std::set<std::uint64_t> apart, shared{id_for(900, "")};
  for (int length = 20; length < 900; length += 23) {
    apart.insert(id_for(length, ""));
    shared.insert(id_for(length, fmt::format("packed_id={}", fmt::join(shared, ","))));
  }
  EXPECT_LE(shared.size(), 2);
  EXPECT_GT(apart.size(), 2);
  EXPECT_THAT(error_of([] { parse_options("packed_id=12,x"); }), HasSubstr("packed_id=12,x must be decimal"));
}

}  // namespace
}  // namespace cj::test
