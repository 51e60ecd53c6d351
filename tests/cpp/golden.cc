// Checks that this build gives the bits that every other does. It needs no GoogleTest, so that it
// is cheap to cross-compile.
//
//     mortar_golden FILE           compares with the hashes in FILE
//     mortar_golden FILE --write   replaces them, once every result agrees with the reference
#include <algorithm>
#include <cstdio>
#include <exception>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/case.hpp"
#include "support/customs.hpp"

namespace mortar::test {
namespace {

/// "" for a variant with the ordinary choices. Any other has a line of its own, so that a new
/// activation, say, adds a hash and changes none.
std::string label_of(const Recipe& variant) {
  for (const Parameter& each : signature_of(variant.op).parameters) {
    if (each.kind == Kind::choice && variant.options.contains(each.name)) {
      return std::string(each.name) + "=" + std::to_string(variant.option(each.name).as<int>());
    }
  }
  return variant.head_weights ? "head_weights" : "";
}

void add_typical(std::vector<Recipe>& recipes, Recipe variant, DType dtype) {
  variant.dtype = dtype;
  variant.tokens = 3;
  for (const Rounding rounding : {Rounding::once, Rounding::staged, Rounding::eager}) {
    variant.rounding = rounding;
    ++variant.seed;
    recipes.push_back(variant);
  }
}

/// Random calls with the choices of `variant`.
void add_random(std::vector<Recipe>& recipes, const Recipe& variant, uint64_t count) {
  Scalars choices;
  for (const Parameter& each : signature_of(variant.op).parameters) {
    if (each.kind == Kind::choice && each.is_free_option()) {
      choices[each.name] = variant.option(each.name);
    }
  }
  for (uint64_t seed = 0; seed < count; ++seed) {
    recipes.push_back(random_recipe(variant.op, seed, choices));
    recipes.back().head_weights = variant.head_weights;
  }
}

std::map<std::string, std::vector<Recipe>> calls_by_label(Op op) {
  std::map<std::string, std::vector<Recipe>> calls;
  for (const Recipe& variant : variants(op)) {
    const std::string label = label_of(variant);
    for (const DType dtype : kFloatTypes) {
      add_typical(calls[label.empty() ? name_of(dtype) : label], variant, dtype);
    }
    if (!label.empty()) add_random(calls[label], variant, 10);
  }
  add_random(calls["random"], {.op = op}, 40);
  if (!signature_of(op).takes_rows() && !signature_of(op).splits_rows()) return calls;
  for (const DType dtype : kFloatTypes) {  // Long sums, and the kernels for very wide rows.
    for (const int64_t width : {1000, 4096, 7168, 33001}) {
      if (width > customs_of(op).widest) break;
      calls[name_of(dtype)].push_back(
          {.op = op, .dtype = dtype, .tokens = 2, .width = width, .quant = {.group = kPerRow}});
    }
  }
  return calls;
}

std::string hash_line(Op op, const std::string& label, const std::vector<Recipe>& recipes) {
  uint64_t hash = 0;
  for (const Recipe& recipe : recipes) {
    const Outcome outcome = Case(recipe).check();
    if (!outcome.is_right()) {
      throw std::runtime_error(describe(recipe) + ": " + outcome.error + " " + outcome.problem);
    }
    hash = reference::mix(hash, outcome.hash);
  }
  std::ostringstream line;
  line << name_of(op) << ' ' << label << ' ' << std::hex << std::setfill('0') << std::setw(16)
       << hash;
  return line.str();
}

std::vector<std::string> hash_lines() {
  std::vector<std::string> lines;
  for (const Op op : all_operators()) {
    for (const auto& [label, calls] : calls_by_label(op))
      lines.push_back(hash_line(op, label, calls));
  }
  return lines;
}

int write(const std::string& path) {
  const std::vector<std::string> lines = hash_lines();
  std::ofstream file(path);
  for (const std::string& line : lines) file << line << '\n';
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
  std::cout << "wrote " << lines.size() << " golden hashes\n";
  return 0;
}

int compare(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::set<std::string> stored;
  for (std::string line; std::getline(file, line);) stored.insert(line);
  for (size_t op = 0; op < std::size(kOperatorNames); ++op) {
    if (std::ranges::count(all_operators(), static_cast<Op>(op)) > 0) continue;
    const std::string name = kOperatorNames[op];
    std::cout << "skipped " << name << '\n';
    std::erase_if(stored, [&](const std::string& line) { return line.starts_with(name + " "); });
  }
  const std::vector<std::string> lines = hash_lines();
  size_t matches = 0;
  for (const std::string& line : lines) {
    if (stored.contains(line)) {
      ++matches;
    } else {
      std::cout << "the file lacks " << line << '\n';
    }
  }
  std::cout << matches << " of " << std::max(lines.size(), stored.size())
            << " golden hashes match\n";
  if (matches == lines.size() && matches == stored.size()) return 0;
  std::cout << "If the bits were meant to change, run `make golden`.\n";
  return 1;
}

}  // namespace
}  // namespace mortar::test

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool writing = arguments.size() == 2 && arguments[1] == "--write";
  if (arguments.size() != 1 && !writing)
    throw std::runtime_error("usage: mortar_golden FILE [--write]");
  if (const int status = mortar::test::announce_backend(); status != 0) return status;
  return writing ? mortar::test::write(arguments[0]) : mortar::test::compare(arguments[0]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
