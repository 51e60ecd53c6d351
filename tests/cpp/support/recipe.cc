#include "support/recipe.hpp"

#include <algorithm>
#include <numeric>
#include <sstream>

#include "support/customs.hpp"

namespace mortar::test {
namespace {

/// Each add() appends a copy of the plain recipe, for the caller to change.
class Variants {
 public:
  explicit Variants(Op op) : op_(op), signature_(signature_of(op)) {}

  std::vector<Recipe> list() {
    add();
    if (signature_.holding(Content::weights) != nullptr) weights();
    options();
    tensors();
    if (signature_.applied("Quantized") != nullptr) formats();
    if (const auto* rope = signature_.applied("Rope")) ropes(rope->optional);
    if (const auto* cache = signature_.holding(Content::cache)) caches(*cache);
    if (signature_.find("slots") != nullptr) add().padding = true;
    if (signature_.has_axis("S?")) add().rank = 4;
    if (signature_.has_axis("1?") || signature_.has_axis("H?")) {
      add().rank = 3;
      last().head_weights = signature_.takes_rows();
    }
    for (const Recipe& more : customs_of(op_).variants(op_)) recipes_.push_back(more);
    for (Recipe& recipe : recipes_) customs_of(op_).fit(recipe);
    return recipes_;
  }

 private:
  Recipe& add() { return recipes_.emplace_back(Recipe{.op = op_}); }
  Recipe& last() { return recipes_.back(); }

  /// Gives each option of this kind its second value.
  void change_every(Kind kind) {
    for (const Parameter& each : signature_.parameters) {
      if (each.kind == kind && each.is_free_option() && each.values.size() > 1) {
        last().options[each.name] = each.values[1];
      }
    }
  }

  void weights() {
    add().residual = ResidualKind::in_place;
    last().weight_dtype = DType::bf16;
    add().residual = ResidualKind::separate;
    last().weight_dtype = DType::f16;
    last().rank = 3;
    change_every(Kind::number);
    add().weight = false;
    last().second_weight = signature_.holding(Content::biases) == nullptr;
    change_every(Kind::number);
  }

  void options() {
    for (const Parameter& each : signature_.parameters) {
      // Numbers change together below, and `padded` goes with the padding.
      if (!each.is_free_option() || each.kind == Kind::number || each.name == "padded") continue;
      if (each.is_per_row()) continue;
      for (size_t i = 1; i < each.values.size(); ++i) add().options[each.name] = each.values[i];
    }
    add().interleaved = true;
    change_every(Kind::number);
    if (last().options.empty() &&
        std::ranges::none_of(signature_.parameters, &Parameter::interleaves)) {
      recipes_.pop_back();
    }
  }

  void tensors() {
    std::map<std::string_view, DType> mixed;
    for (const Parameter& each : signature_.parameters) {
      if (each.holds == Content::values && !each.like.empty() && each.allows(DType::f16)) {
        mixed[each.name] = each.written ? DType::f16 : DType::f32;
      }
      if (each.holds == Content::values && each.optional && each.follows.empty() &&
          each.name != "residual") {
        add().without = {each.name};
      }
    }
    if (!mixed.empty()) add().types = mixed;
    if (signature_.find("counts") == nullptr) return;
    add().counts = true;
    last().rank = 3;
  }

  void formats() {
    add().quant = {.group = 128, .pow2 = true};
    add().quant = {.group = 64, .pow2 = true, .scale_layout = ScaleLayout::packed};
    add().quant = {.format = Format::e4m3fnuz, .group = kPerRow, .max_code = 224};
    add().quant = {.format = Format::e5m2, .group = kStatic};
    add().quant = {.format = Format::int8, .group = kPerRow};
    add().quant = {.format = Format::int8, .group = kStatic};
    last().scale_kind = ScaleKind::tensor;
    add().quant = {.format = Format::mxfp8, .scale_layout = ScaleLayout::swizzled};
    add().quant = {.format = Format::mxfp8, .ocp = true};
    add().quant = {.format = Format::mxfp4};
    add().quant = {.format = Format::nvfp4, .scale_layout = ScaleLayout::swizzled};
  }

  void ropes(bool optional) {
    add().rope.pairing = Pairing::interleaved;
    last().table_dtype = DType::bf16;
    last().index_dtype = DType::i64;
    add().positions = false;
    last().full_tables = true;
    last().table_dtype = DType::f16;
    add().rope.dim = 32;
    last().rope.offset = 16;
    last().rope.inverse = true;
    add().rope.dim = 128;
    last().second_width = 128;
    add().rope.sections = {8, 12, 12};
    add().rope.sections = {12, 10, 10};
    last().rope.section_layout = SectionLayout::interleaved;
    if (!optional) return;
    add().rope.dim = 0;
    last().weight = false;
  }

  void caches(const Parameter& cache) {
    for (const auto& [kind, dtype] : {std::pair{ScaleKind::number, DType::e4m3},
                                      {ScaleKind::tensor, DType::e5m2},
                                      {ScaleKind::per_head, DType::e4m3fnuz}}) {
      if (!cache.allows(dtype)) continue;
      add().scale_kind = kind;
      last().cache_dtype = dtype;
    }
    if (!cache.allows(DType::u8)) return;
    for (const bool flipped : {false, true}) {
      add().cache_dtype = DType::u8;
      last().width = 512;
      if (flipped) change_every(Kind::flag);
    }
  }

  Op op_;
  const Signature& signature_;
  std::vector<Recipe> recipes_;
};

}  // namespace

Scalar Recipe::option(std::string_view name) const {
  if (options.contains(name)) return options.at(name);
  const Parameter* parameter = signature_of(op).find(name);
  return parameter != nullptr && !parameter->values.empty() ? parameter->values[0] : Scalar();
}

uint64_t mix_name(uint64_t seed, std::string_view name) {
  return std::accumulate(name.begin(), name.end(), seed, reference::mix);
}

std::string describe(const Recipe& r) {
  std::ostringstream text;
  const auto field = [&](std::string_view name, Scalar value) {
    text << ", " << name << ' ' << value.as<double>();
  };
  text << name_of(r.op) << " in " << name_of(r.dtype) << ", seed " << r.seed;
  field("rounding", r.rounding);
  field("rank", r.rank);
  field("tokens", r.tokens);
  field("heads", r.heads);
  field("width", r.width);
  field("placement", r.placement);
  field("in place", r.in_place);
  field("data", r.data);
  for (const auto& [name, value] : r.options) field(name, value);
  for (const auto& [name, dtype] : r.types) text << ", " << name << " in " << name_of(dtype);
  for (const std::string_view name : r.without) text << ", no " << name;
  for (const std::string_view name : r.extras) text << ", with " << name;
  if (signature_of(r.op).takes_rows()) {
    field("residual", r.residual);
    field("counts", r.counts);
    field("format", r.quant.format);
    field("group", r.quant.group);
    field("scale layout", r.quant.scale_layout);
  } else if (signature_of(r.op).splits_rows()) {
    field("bias", r.weight);
    field("options in tensors", r.scale_kind);
  } else if (signature_of(r.op).family == "moe") {
    field("bias", r.weight);
    field("format", r.quant.format);
    field("group", r.quant.group);
  } else {
    field("second width", r.second_width);
    field("dim", r.rope.dim);
    field("offset", r.rope.offset);
    field("pairing", r.rope.pairing);
    field("padding", r.padding);
    text << ", cache " << name_of(r.cache_dtype.value_or(r.dtype));
  }
  return text.str();
}

std::vector<Recipe> variants(Op op) { return Variants(op).list(); }

}  // namespace mortar::test
