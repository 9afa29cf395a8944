#include "templates/conv/variants/direct.h"

#include "templates/conv/stager.h"
#include "templates/conv/variants/direct_tiles.h"

namespace cj::conv {
namespace {

class Writer : DirectTiles {
 public:
  explicit Writer(const Direct& plan) : DirectTiles(plan) {}

  void write(const Site& site) const {
    Builder& builder = site.builder;
    const Panels panels(site, shape_);
    builder.stage("direct", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const Output output(site, type_, dim::channel, outputs_, chunks_);
      const auto stager = choice_.staged ? std::make_optional<Stager>(site, dim::channel, inputs_) : std::nullopt;
      for_each_box(builder, grid_, Outer(choice_.order), task, [&](const Span& group, const Box& box) {
        const Index first_channel = group.begin * conv_.channels();
        const Tensor x = stager ? stager->stage(box.with(dim::channel, {first_channel, conv_.channels()})) : site.x;
        tiles(builder, box[dim::channel], shape_.width, [&](const Span& filters) {
          const Box panel_box = box.with(dim::channel, {group.begin * conv_.filters() + filters.begin, filters.size});
          tiles(builder, {0, conv_.channels()}, shape_.chunk, [&](const Span& channels) {
            const auto put = [&](const std::vector<Sum>& sums) {
              output.put(panel_box, sums, builder.divide(channels.begin, shape_.chunk));
            };
            sweep({x.placed_at({0, Index() - first_channel}), panels.part(group.begin, filters.begin, channels.begin),
                   panels.start(group.begin, filters.begin, channels.begin) + panels.part_elements(),
                   builder.divide(filters.begin - box.origin[dim::channel], shape_.width), channels, panel_box, put});
          });
          output.flush(panel_box);
        });
      });
    });
  }
};

}  // namespace

void Direct::build(const Site& site) const { Writer(*this).write(site); }

constinit const Variant direct = Variant::of<Direct>("direct");

}  // namespace cj::conv
