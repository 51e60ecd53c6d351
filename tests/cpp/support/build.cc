// The one builder of valid calls: it places and fills the tensors that outlines() lists.
#include <algorithm>
#include <numeric>

#include "reference/rows.hpp"
#include "support/customs.hpp"
#include "support/invocation.hpp"
#include "support/outline.hpp"
#include "support/values.hpp"

namespace mortar::test {
namespace {

using reference::generate;
using reference::Random;

class Builder {
 public:
  Builder(const Recipe& recipe, const Allocate& allocate)
      : r_(recipe), allocate_(allocate), outlines_(outlines(recipe)), call_{recipe, {}, {}} {}

  Invocation build() {
    set_options();
    if (r_.interleaved) interleave(unplaced([](const Parameter& p) { return p.interleaves; }));
    if (r_.placement == Placement::packed) {
      pack(unplaced([](const Parameter& p) { return p.is_input() && p.name != "residual"; }));
      pack(unplaced([](const Parameter& p) { return p.name == "residual"; }));
      pack(unplaced([](const Parameter& p) { return p.holds == Content::tables; }));
      pack(unplaced([](const Parameter& p) { return p.name.ends_with("_cache"); }));
    }
    for (const Outline* each : unplaced([](const Parameter&) { return true; })) place(*each);
    for (const Outline& each : outlines_) fill_in(*each.parameter);
    customs_of(r_.op).finish(call_, allocate_);
    return call_;
  }

 private:
  using Outlines = std::vector<const Outline*>;

  void set_options() {
    const Signature& signature = signature_of(r_.op);
    for (const Parameter& each : signature.parameters) {
      if (each.is_free_option()) call_.numbers[each.name] = r_.option(each.name);
      if (each.kind == Kind::rounding) call_.numbers[each.name] = r_.rounding;
      if (each.name == "padded" && r_.padding) call_.numbers[each.name] = true;
    }
    if (signature.applied("Quantized") != nullptr) call_.set(r_.quant);
    if (signature.applied("Rope") != nullptr) call_.set(r_.rope);
  }

  Outlines unplaced(bool (*wanted)(const Parameter&)) const {
    Outlines found;
    for (const Outline& each : outlines_) {
      if (wanted(*each.parameter) && !call_.find(each.parameter->name)) found.push_back(&each);
    }
    return found;
  }

  void keep(const Outline& o, const MutableView& view) {
    call_.arguments[o.parameter->name] = {view, o.parameter->written, o.token_axis};
  }

  [[nodiscard]] bool may_share(const Outlines& members) const {
    return !members.empty() && std::ranges::all_of(members, [&](const Outline* each) {
      return each->dtype == members[0]->dtype && each->parameter->name != r_.strided &&
             each->leading_axes == members[0]->leading_axes &&
             each->leading_axes < std::ssize(each->shape);
    });
  }

  void interleave(const Outlines& members) {
    if (!may_share(members)) return;
    Shape shape = members[0]->shape;
    shape.back() *= 2;
    MutableView both;
    for (int64_t i = 0; i < std::ssize(members); ++i) {
      if (i % 2 == 0) both = allocate_(members[0]->dtype, shape, r_.placement, 1);
      keep(*members[i], both.slice(-1, i % 2, shape.back(), 2));
    }
  }

  /// Puts tensors with the same leading axes side by side in one buffer.
  void pack(const Outlines& members) {
    if (!may_share(members)) return;
    const int leading = members[0]->leading_axes;
    const auto trailing = [&](const Outline* o) {
      return product({o->shape.begin() + leading, o->shape.end()});
    };
    Shape shape(members[0]->shape.begin(), members[0]->shape.begin() + leading);
    shape.push_back(members.size() == 1 ? trailing(members[0]) : 0);  // A neighbour of NaNs.
    for (const Outline* each : members) shape.back() += trailing(each);
    const MutableView whole = allocate_(members[0]->dtype, shape, Placement::contiguous, 1);
    int64_t first = 0;
    for (const Outline* each : members) {
      MutableView view = whole.slice(-1, first, first + trailing(each));
      first += view.size(-1);
      for (size_t axis = leading; axis + 1 < each->shape.size(); ++axis) {
        view = view.unflatten(-1, each->shape[axis], view.size(-1) / each->shape[axis]);
      }
      keep(*each, view);
    }
  }

  void place(const Outline& o) {
    const Parameter& p = *o.parameter;
    if (p.kind == Kind::number_or_tensor && r_.scale_kind == ScaleKind::number) return;
    if (!p.may_alias.empty()) {
      const MutableView input = call_.find(p.may_alias[r_.seed % p.may_alias.size()]);
      const bool wanted =
          p.name == "residual_out" ? r_.residual == ResidualKind::in_place : r_.in_place;
      const bool alternates = r_.interleaved && input.stride(-1) == 2;
      if (wanted && input && input.dtype == o.dtype && !alternates) return keep(o, input);
    }
    // FlashMLA's slots hold bf16 values, and must be aligned for them.
    const bool in_halves = p.holds == Content::cache && o.dtype == DType::u8;
    const int64_t step = p.name == r_.strided ? 2 : 1;
    Shape shape = o.shape;
    shape.back() = shape.back() * step / (in_halves ? 2 : 1);
    MutableView view =
        allocate_(in_halves ? DType::bf16 : o.dtype, shape, r_.placement, o.dense_axes);
    if (in_halves) {
      view.dtype = DType::u8;
      view.shape[view.rank - 1] *= 2;
      for (int axis = 0; axis + 1 < view.rank; ++axis) view.strides[axis] *= 2;
    }
    keep(o, view.slice(-1, 0, view.size(-1), step));
  }

  /// Each argument has its own stream, so that its values do not depend on the others.
  [[nodiscard]] Random random_for(std::string_view name) const {
    return Random(mix_name(r_.seed, name));
  }

  void fill_in(const Parameter& p) {
    if (p.written) return;
    const MutableView view = call_.find(p.name);
    Random random = random_for(p.name);
    const auto gaussian = [&](double centre, double spread) {
      if (r_.data != Data::as_found) fill_randomly(view, random, r_.data, centre, spread);
    };
    switch (p.holds) {
      case Content::none:
        return p.is_per_row() ? fill_per_row(p, random) : fill_scale(p.name);
      case Content::weights:
        return gaussian(1, 0.5);
      case Content::biases:
        return gaussian(0, 0.5);
      case Content::tables:
        // No operator assumes cos² + sin² = 1, and the C library's cosine differs between
        // platforms.
        return gaussian(0, 0.7);
      case Content::scales:
        return gaussian(0.1, 0.02);
      case Content::positions:
        return generate(view, [&](int64_t) { return random.below(r_.table_rows); });
      case Content::counts:
        return generate(view, [&](int64_t) { return random.between(0, r_.heads); });
      case Content::slots:
        return fill_slots(view, random);
      case Content::block_table:
        return fill_block_table(view, random);
      case Content::token_ids:
        // Some are padding, and the first few tokens recur.
        return generate(view, [&](int64_t) {
          const int64_t end = random.one_in(3) ? std::min<int64_t>(r_.width, 4) : r_.width;
          return random.between(-1, end - 1);
        });
      case Content::token_counts:
        return generate(view, [&](int64_t) { return random.one_in(4) ? random.between(1, 3) : 0; });
      case Content::cumulative_lengths:
        return generate(view, [&](int64_t i) {
          const Shape lengths = sequence_lengths(r_);
          return std::accumulate(lengths.begin(), lengths.begin() + i, int64_t{0});
        });
      default:
        return gaussian(0, 2);
    }
  }

  /// Every other row has the recipe's value, and the rest any.
  void fill_per_row(const Parameter& p, Random& random) {
    generate(call_[p.name], [&](int64_t row) {
      const Scalar any = p.values[random.below(std::ssize(p.values))];
      return (row % 2 == 0 ? r_.option(p.name) : any).as<double>();
    });
    call_.numbers.erase(p.name);
  }

  void fill_scale(std::string_view name) {
    const float value = name == "v_scale" ? r_.scale * 1.5F : r_.scale;
    if (r_.scale_kind == ScaleKind::number) {
      call_.numbers[name] = value;
    } else {
      generate(call_[name], [&](int64_t head) { return value * static_cast<double>(head + 1); });
    }
  }

  /// With padding, every third token has a negative slot and the last has none. Some of those get
  /// a position far outside the table.
  void fill_slots(const MutableView& slots, Random& random) {
    const auto order = random.permutation(block_count(r_) * r_.block_size);
    const auto is_padding = [&](int64_t token) { return r_.padding && token % 3 == 1; };
    generate(slots, [&](int64_t token) { return is_padding(token) ? -token : order[token]; });
    const MutableView positions = call_.find("positions");
    for (int64_t i = 0; i < reference::element_count(positions); ++i) {
      const int64_t token = i % r_.tokens;
      if ((is_padding(token) || token >= slots.size(0)) && (token + r_.seed) % 2 == 0) {
        reference::element_of(positions, i).set(0, token % 4 == 1 ? 0x1p30 : -1);
      }
    }
  }

  /// Entries past a sequence's end are never read, so they may hold anything.
  void fill_block_table(const MutableView& table, Random& random) {
    const Shape lengths = sequence_lengths(r_);
    const auto order = random.permutation(block_count(r_));
    generate(table, [&](int64_t i) {
      const bool used = i % table.size(1) * r_.block_size < lengths[i / table.size(1)];
      return used ? order[i % order.size()] : -1;
    });
  }

  const Recipe& r_;
  const Allocate& allocate_;
  std::vector<Outline> outlines_;
  Invocation call_;
};

}  // namespace

Invocation build(const Recipe& recipe, const Allocate& allocate) {
  return Builder(recipe, allocate).build();
}

}  // namespace mortar::test
