#include <algorithm>
#include <bit>

#include "reference/formulas.hpp"
#include "support/customs.hpp"
#include "support/recipe.hpp"

namespace mortar::test {
namespace {

class Drawing {
 public:
  Drawing(Recipe recipe, reference::Random& random, bool small)
      : r_(std::move(recipe)), signature_(signature_of(r_.op)), random_(random), small_(small) {}

  Recipe draw() {
    common();
    sizes();
    for (const Parameter& each : signature_.parameters) {
      if (each.is_free_option()) option(each);
      if (each.is_extra() && random_.one_in(3)) r_.extras.insert(each.name);
      if (each.holds == Content::values || each.holds == Content::cache) tensor(each);
    }
    if (signature_.splits_rows()) logits();
    if (const auto* cache = signature_.holding(Content::cache)) cache_type(*cache);
    if (signature_.applied("Quantized") != nullptr) quant();
    r_.width = std::min(r_.width, customs_of(r_.op).widest);
    customs_of(r_.op).draw(r_, random_);
    customs_of(r_.op).fit(r_);
    if (const auto* rotation = signature_.applied("Rope")) rope(*rotation);
    return r_;
  }

 private:
  template <class T>
  T any_of(const std::vector<T>& choices) {
    return choices[random_.below(std::ssize(choices))];
  }

  DType float_type() { return kFloatTypes[random_.below(3)]; }

  /// Mostly small or beside a vector's or a block's size, where tails go wrong.
  int64_t width(int64_t widest) {
    if (!small_ && random_.one_in(24)) return random_.between(1, widest);
    if (small_ || random_.one_in(3)) return random_.between(1, 150);
    const auto round = random_.pick<int64_t>({8, 16, 32, 64, 96, 128, 128, 256, 384, 512});
    return round + random_.pick<int64_t>({0, 0, 0, 0, -1, 1, 2, 8});
  }

  void common() {
    r_.placement = random_.pick({Placement::contiguous, Placement::packed, Placement::padded,
                                 Placement::mixed, Placement::mixed});
    r_.in_place = random_.one_in(3);
    r_.interleaved = random_.one_in(5);
    r_.data = random_.pick({Data::gaussian, Data::special});
    r_.dtype = float_type();
    r_.weight_dtype = float_type();
    r_.table_dtype = float_type();
    r_.index_dtype = random_.pick({DType::i32, DType::i64});
    r_.rounding = random_.one_in(3) ? Rounding::staged : static_cast<Rounding>(random_.below(32));
    r_.weight = !random_.one_in(5);
    r_.second_weight = !random_.one_in(5);
    r_.scale_kind = random_.pick({ScaleKind::number, ScaleKind::tensor, ScaleKind::per_head});
    r_.scale = random_.pick({0.03F, 1.0F, 0.001F, 0x1p-7F, 300.0F});
  }

  void sizes() {
    r_.tokens = random_.one_in(small_ ? 8 : 40) ? 0 : random_.between(1, small_ ? 4 : 6);
    r_.heads = random_.between(1, small_ ? 3 : 5);
    r_.kv_heads = random_.between(1, 3);
    if (signature_.takes_rows()) {
      r_.rank = static_cast<int>(random_.between(1, 4));
      r_.width = width(r_.rank > 2 ? 1500 : 20000);
      r_.head_weights = random_.one_in(2);
      r_.residual = static_cast<ResidualKind>(random_.below(3));
      r_.counts = r_.rank == 3 && random_.one_in(2);
      if (small_ && random_.one_in(8)) r_.heads = 0;
    } else {
      r_.rank = static_cast<int>(random_.between(2, 4));
      r_.width = std::max<int64_t>(width(1500), 2);
      r_.second_width = random_.one_in(2) ? r_.width : std::max<int64_t>(width(600), 2);
      r_.block_size = small_ ? random_.between(1, 4) : random_.pick<int64_t>({1, 3, 4, 16});
      r_.padding = random_.one_in(2);
    }
  }

  void option(const Parameter& option) {
    const Parameter* needed = signature_.find(option.needs);
    const bool allowed = needed == nullptr || needed->kind != Kind::choice ||
                         r_.option(needed->name) == option.needed_choice;
    if (allowed && (option.kind == Kind::choice || !random_.one_in(3))) {
      r_.options.try_emplace(option.name, any_of(option.values));
    }
  }

  void tensor(const Parameter& tensor) {
    if (tensor.optional && tensor.follows.empty() && tensor.name != "residual" &&
        random_.one_in(3)) {
      r_.without.insert(tensor.name);
    }
    if (tensor.like.empty() || tensor.types.empty() || !random_.one_in(4)) return;
    const DType dtype = any_of(tensor.types);
    if (dtype != DType::u8) r_.types[tensor.name] = dtype;
  }

  void logits() {
    r_.weight = random_.one_in(3);
    if (random_.one_in(2)) r_.extras.insert("N");
    if (random_.one_in(4)) r_.without.insert(random_.pick({"ids", "top_ids"}));
    const Parameter* out = signature_.find("out");
    if (out != nullptr && out->holds == Content::values) r_.types["out"] = float_type();
  }

  void cache_type(const Parameter& cache) {
    if (cache.types.empty() || random_.one_in(2)) return;
    r_.cache_dtype = any_of(cache.types);
    if (r_.cache_dtype != DType::u8) return;
    r_.types.erase(cache.name);
    r_.width = 512;
    r_.second_width = 64;
  }

  void quant() {
    Quant& quant = r_.quant;
    quant.format = any_of(signature_.find("format")->values).as<Format>();
    if (reference::scale_type(quant.format) != DType::f32) {
      quant.group = kFormatGroup;
      quant.ocp = quant.format != Format::nvfp4 && random_.one_in(3);
      if ((small_ || r_.rank > 1) && random_.one_in(2)) quant.scale_layout = ScaleLayout::swizzled;
    } else {
      quant.group = random_.pick<int64_t>({kStatic, kPerRow, kPerRow, 128, 128, 64, 32, 0});
      if (quant.group == 0) quant.group = random_.between(1, small_ ? 50 : 300);
      if (random_.one_in(4)) quant.max_code = 96;
      if (quant.group == kStatic) return;
      quant.pow2 = random_.one_in(2);
      quant.amax_floor = random_.pick({1e-10F, 1e-10F, 1e-4F, 0.0F});
      const bool packable = quant.pow2 && quant.group > 0 && quant.format != Format::int8;
      if (packable && r_.rank > 1 && random_.one_in(2)) quant.scale_layout = ScaleLayout::packed;
    }
    const int64_t group = reference::group_size(quant, r_.width);
    r_.width = (r_.width + group - 1) / group * group;
  }

  void rope(const Signature::Applied& rotation) {
    const bool second = signature_.find(rotation.over)->shape.ends_with("Dv");
    const int64_t head = second ? r_.second_width : r_.width;
    Rope& rope = r_.rope;
    rope.dim = 2 * random_.between(1, head / 2);
    if (random_.one_in(2)) {
      rope.dim = random_.one_in(2) ? head / 2 * 2 : std::bit_floor<uint64_t>(rope.dim);
    }
    const int64_t spare = head - rope.dim;
    if (random_.one_in(3)) rope.offset = random_.one_in(2) ? spare : random_.between(0, spare);
    rope.pairing = random_.pick({Pairing::neox, Pairing::interleaved});
    rope.inverse = random_.one_in(4);
    r_.full_tables = random_.one_in(3);
    r_.positions = !random_.one_in(3);
    r_.shared_batch = random_.one_in(3);
    if (r_.positions && random_.one_in(4)) {
      const int64_t pairs = rope.dim / 2;
      rope.sections[1] = random_.between(0, pairs / 3);
      rope.sections[2] = random_.between(0, pairs / 3);
      rope.sections[0] = pairs - rope.sections[1] - rope.sections[2];
      rope.section_layout = random_.pick({SectionLayout::chunked, SectionLayout::interleaved});
    }
    if (rotation.optional && random_.one_in(6)) rope = {};
  }

  Recipe r_;
  const Signature& signature_;
  reference::Random& random_;
  bool small_;
};

}  // namespace

Recipe random_recipe(Op op, uint64_t seed, const Scalars& fixed) {
  reference::Random random(mix_name(seed, name_of(op)));
  return Drawing({.op = op, .seed = seed, .options = fixed}, random, false).draw();
}

Recipe small_random_recipe(Op op, reference::Random& random) {
  const auto seed = static_cast<uint64_t>(random.below(256));
  return Drawing({.op = op, .seed = seed, .table_rows = 6}, random, true).draw();
}

}  // namespace mortar::test
