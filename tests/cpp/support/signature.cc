#include "support/signature.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

namespace mortar::test {
namespace {

const std::vector<Signature>& signatures() {
  static const std::vector<Signature> kAll = [] {
    std::vector<Signature> all = make_signatures();
    for (Signature& signature : all) {
      for (Parameter& each : signature.parameters) each.name = plain_name(each.name);
    }
    return all;
  }();
  return kAll;
}

template <class Item, class Key>
const Item* find_by(const std::vector<Item>& items, Key Item::*member, const Key& key) {
  const auto found = std::ranges::find(items, key, member);
  return found == items.end() ? nullptr : &*found;
}

}  // namespace

bool Parameter::allows(DType dtype) const { return std::ranges::count(types, dtype) > 0; }

bool Parameter::is_extra() const {
  using enum Content;
  constexpr Content kExtras[] = {token_counts, token_mask, expert_ids,   expert_map,
                                 starts,       ends,       window_blocks};
  return optional && !written &&
         (holds == token_ids ? shape != "N" : std::ranges::count(kExtras, holds) > 0);
}

const Parameter* Signature::find(std::string_view parameter) const {
  return find_by(parameters, &Parameter::name, parameter);
}

const Parameter* Signature::holding(Content content) const {
  return find_by(parameters, &Parameter::holds, content);
}

const Signature::Applied* Signature::applied(std::string_view bundle) const {
  return find_by(bundles, &Applied::bundle, bundle);
}

bool Signature::has_axis(std::string_view axis) const {
  return std::ranges::any_of(parameters, [&](const Parameter& each) {
    return each.shape.find(axis) != std::string_view::npos;
  });
}

const Signature& signature_of(Op op) { return signatures().at(static_cast<size_t>(op)); }

std::vector<Op> all_operators() {
  std::vector<Op> all(signatures().size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Op>(i);
  if (std::getenv("MORTAR_SASS_LISTING") != nullptr) {
    std::erase_if(all, [](Op op) {
      return signature_of(op).splits_rows() || signature_of(op).family == "moe";
    });
  }
  return all;
}

std::vector<Op> operators_taking(std::string_view parameter) {
  std::vector<Op> all = all_operators();
  std::erase_if(all, [&](Op op) { return signature_of(op).find(parameter) == nullptr; });
  if (all.empty()) throw std::logic_error("no operator takes " + std::string(parameter));
  return all;
}

std::string name_of(Op op) { return std::string(signature_of(op).name); }

}  // namespace mortar::test
