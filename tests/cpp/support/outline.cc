#include "support/outline.hpp"

#include <algorithm>
#include <cctype>
#include <functional>
#include <numeric>
#include <string>

#include "reference/formulas.hpp"
#include "support/customs.hpp"

namespace mortar::test {
namespace {

constexpr int64_t kFlashMlaBytes = 656;
constexpr int64_t kFlashMlaWidth = 576;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

bool is_fp8(DType dtype) { return size_of(dtype) == 1 && dtype != DType::u8; }

class Outliner {
 public:
  explicit Outliner(const Recipe& recipe) : r_(recipe), signature_(signature_of(recipe.op)) {
    const Parameter* cache = signature_.holding(Content::cache);
    flash_ = cache != nullptr && type_of(*cache) == DType::u8;
  }

  [[nodiscard]] std::vector<Outline> all() const {
    std::vector<Outline> found;
    for (const Parameter& each : signature_.parameters) {
      if (!each.shape.empty() && is_given(each)) found.push_back(outline(each));
    }
    return found;
  }

 private:
  [[nodiscard]] const Parameter& named(std::string_view name) const {
    return *signature_.find(name);
  }

  [[nodiscard]] bool is_given(const Parameter& p) const {
    if (!p.needs.empty() && !is_given(named(p.needs))) return false;
    if (!p.follows.empty()) return is_given(named(p.follows));
    if (p.name == "residual") return r_.residual != ResidualKind::none;
    if (p.holds == Content::workspace) return false;  // It depends on the device: see the customs.
    if (p.is_extra()) return r_.extras.contains(p.name);
    if (p.is_per_row()) {
      return r_.scale_kind == ScaleKind::tensor ||
             (r_.scale_kind == ScaleKind::per_head && mix_name(r_.seed, p.name) % 2 == 0);
    }
    if (p.kind == Kind::number_or_tensor) return is_scale_given(p);
    if (p.is_weight()) {
      const auto first = std::ranges::find_if(signature_.parameters, &Parameter::is_weight);
      return !p.optional || (&p == &*first ? r_.weight : r_.second_weight);
    }
    if (p.holds == Content::tables) return r_.rope.dim != 0;
    if (p.holds == Content::positions && signature_.applied("Rope") != nullptr) {
      return r_.rope.dim != 0 && r_.positions;
    }
    if (p.holds == Content::counts) return r_.counts;
    if (p.holds == Content::scales && !p.bundle.empty()) return r_.quant.group != kStatic;
    return !r_.without.contains(p.name);
  }

  /// X_scale goes with X_cache.
  [[nodiscard]] bool is_scale_given(const Parameter& p) const {
    if (!p.bundle.empty()) return r_.quant.group == kStatic || r_.quant.format == Format::nvfp4;
    const std::string owner(p.name.substr(0, p.name.find("scale")));
    const Parameter* cache = signature_.find(owner + "cache");
    return cache == nullptr || is_fp8(type_of(*cache));
  }

  [[nodiscard]] DType type_of(const Parameter& p) const {
    if (r_.types.contains(p.name)) return r_.types.at(p.name);
    if (p.holds == Content::codes) {
      return reference::code_type(p.bundle.empty() ? r_.option("format").as<Format>()
                                                   : r_.quant.format);
    }
    if (p.holds == Content::scales && !p.bundle.empty()) {
      const bool packed = r_.quant.scale_layout == ScaleLayout::packed;
      return packed ? DType::i32 : reference::scale_type(r_.quant.format);
    }
    if (p.holds == Content::cache && r_.cache_dtype && p.allows(*r_.cache_dtype)) {
      return *r_.cache_dtype;
    }
    if (!p.like.empty()) return type_of(named(p.like));
    const DType usual = p.is_weight()                ? r_.weight_dtype
                        : p.holds == Content::tables ? r_.table_dtype
                                                     : r_.dtype;
    if (p.allows(usual)) return usual;
    return p.allows(r_.index_dtype) ? r_.index_dtype : p.types.at(0);
  }

  [[nodiscard]] int64_t size_named(std::string_view symbol) const {
    if (const size_t plus = symbol.find('+'); plus != std::string_view::npos) {
      return size_named(symbol.substr(0, plus)) + size_named(symbol.substr(plus + 1));
    }
    if (std::isdigit(symbol[0]) != 0) return std::stoll(std::string(symbol));
    if (symbol == "_") return 0;
    if (symbol == "N") return r_.tokens;
    if (symbol == "S") return 2;
    if (symbol == "Hq") return r_.heads;
    if (symbol == "H") return signature_.takes_rows() ? r_.heads : r_.kv_heads;
    if (symbol == "D") return r_.width;
    if (symbol == "Dv") return r_.second_width;
    if (symbol == "B") return r_.block_size;
    if (symbol == "blocks") return block_count(r_);
    if (symbol == "sequences") return std::ssize(sequence_lengths(r_));
    if (r_.options.contains(symbol)) return r_.options.at(symbol).as<int64_t>();
    if (const auto size = customs_of(r_.op).size(r_, symbol)) return *size;
    return signature_.sizes.contains(symbol) ? signature_.sizes.at(symbol) : 3;
  }

  [[nodiscard]] bool has_axis(std::string_view symbol) const {
    if (symbol == "S") return r_.rank == 4;
    if (symbol == "1") return r_.rank == 3;
    if (symbol == "N") return r_.extras.contains(symbol);
    if (symbol == "3") return r_.rope.sections != std::array<int64_t, 3>{};
    if (symbol != "H") return !r_.without.contains(symbol);
    return signature_.takes_rows() ? r_.head_weights && r_.rank >= 3 : r_.rank != 3 && !flash_;
  }

  void append(Outline& to, std::string_view axis) const {
    if (axis == "...") {
      if (r_.rank == 4) append(to, "S");
      if (r_.rank >= 2) append(to, "N");
      if (r_.rank >= 3) append(to, "Hq");
      to.leading_axes = r_.rank - 1;
    } else if (axis.ends_with('?')) {
      axis.remove_suffix(1);
      if (has_axis(axis)) append(to, axis);
    } else {
      if (axis == "N") to.token_axis = static_cast<int>(to.shape.size());
      to.shape.push_back(size_named(axis));
      if (axis == "N" || axis == "blocks") to.leading_axes = static_cast<int>(to.shape.size());
    }
  }

  /// With the sizes that the bundles decide left at 0.
  [[nodiscard]] Outline as_declared(const Parameter& p) const {
    Outline outline{&p, type_of(p), {}};
    for (size_t begin = 0; begin < p.shape.size();) {
      const size_t end = std::min(p.shape.find(' ', begin), p.shape.size());
      append(outline, p.shape.substr(begin, end - begin));
      begin = end + 1;
    }
    return outline;
  }

  [[nodiscard]] Outline outline(const Parameter& p) const {
    Outline o = as_declared(p);
    if (p.kind == Kind::number_or_tensor) {
      // One value may stand for all, and each head may have its own.
      if (o.token_axis < 0) o.shape = {r_.scale_kind == ScaleKind::per_head ? product(o.shape) : 1};
    } else if (p.bundle == "Quantized") {
      p.holds == Content::codes ? size_codes(o) : size_scales(o);
    } else if (p.holds == Content::tables) {
      size_table(o);
    } else if (p.holds == Content::positions) {
      if (r_.shared_batch && o.shape.size() > (has_axis("3") ? 2U : 1U)) o.shape.end()[-2] = 1;
    } else if (p.holds == Content::slots) {
      if (r_.padding) o.shape[0] = std::max<int64_t>(r_.tokens - 1, 0);
    } else if (p.holds == Content::block_table) {
      const int64_t longest = std::ranges::max(sequence_lengths(r_));
      o.shape[1] = std::max<int64_t>(ceil_div(longest, r_.block_size), 1);
    } else if (p.holds == Content::indexer_cache) {
      o.dense_axes = 2;
    } else if (p.holds == Content::cache && flash_) {
      o.shape.back() = kFlashMlaBytes;
    } else if (p.written && signature_.holding(Content::block_table) != nullptr) {
      size_gathered(o);
    }
    return o;
  }

  void size_codes(Outline& o) const {
    o.shape.back() = r_.width / (o.dtype == DType::e2m1x2 ? 2 : 1);
  }

  void size_scales(Outline& o) const {
    const int64_t groups = r_.width / reference::group_size(r_.quant, r_.width);
    o.shape.back() = groups;
    o.dense_axes = 0;
    if (r_.quant.scale_layout == ScaleLayout::plain) return;
    o.token_axis = -1;
    if (r_.quant.scale_layout == ScaleLayout::packed) {
      o.shape.back() = ceil_div(groups, 4);
      if (r_.seed % 2 == 1) o.shape.end()[-2] = ceil_div(o.shape.end()[-2], 4) * 4;
      return;
    }
    const bool by_expert = r_.rank == 3 && (r_.counts || r_.seed % 2 == 1);
    const int64_t rows = by_expert ? o.shape[1] : product({o.shape.begin(), o.shape.end() - 1});
    o.shape = {ceil_div(rows, 128) * 128, ceil_div(groups, 4) * 4};
    if (by_expert) o.shape.insert(o.shape.begin(), r_.tokens);
    o.dense_axes = 3;
  }

  /// A row for each position, or else for each token.
  void size_table(Outline& o) const {
    const Outline rotated = as_declared(named(signature_.applied("Rope")->over));
    o.shape = {r_.table_rows};
    if (!r_.positions) {
      o.shape.assign(rotated.shape.begin(), rotated.shape.begin() + rotated.leading_axes);
      if (o.shape.size() == 2 && r_.shared_batch) o.shape[0] = 1;
      o.token_axis = rotated.token_axis;
    }
    o.leading_axes = static_cast<int>(o.shape.size());
    o.shape.push_back(r_.full_tables ? r_.rope.dim : r_.rope.dim / 2);
  }

  /// With a spare row, which must stay as it is.
  void size_gathered(Outline& o) const {
    if (r_.placement != Placement::far) ++o.shape[0];
    if (flash_) o.shape.back() = kFlashMlaWidth;
    o.token_axis = -1;
  }

  const Recipe& r_;
  const Signature& signature_;
  bool flash_ = false;
};

}  // namespace

std::vector<Outline> outlines(const Recipe& recipe) { return Outliner(recipe).all(); }

Shape sequence_lengths(const Recipe& recipe) {
  return {recipe.tokens / 3, 0, recipe.tokens - recipe.tokens / 3};
}

int64_t block_count(const Recipe& recipe) { return ceil_div(recipe.tokens, recipe.block_size) + 1; }

int64_t product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

}  // namespace mortar::test
