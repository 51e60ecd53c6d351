#include "schemas.hpp"

#include <array>
#include <optional>
#include <string>

#include "flat/operators.hpp"

namespace mortar::python {
namespace {

/// A source with no arguments, which notes the names and types that a binding asks it for. So a
/// schema cannot differ from its binding.
class SchemaWriter {
 public:
  View input(const char* name) { return declare<View>("Tensor", name); }
  View optional_input(const char* name) { return declare<View>("Tensor?", name); }
  MutableView output(const char* name) { return declare<MutableView>(written(name), name); }
  MutableView optional_output(const char* name) {
    return declare<MutableView>(written(name) + "?", name);
  }
  float number(const char* name) { return declare<float>("float", name); }
  std::optional<float> optional_number(const char* name) { return declare<float>("float?", name); }
  int64_t integer(const char* name) { return declare<int64_t>("int", name); }
  /// As a SymInt, a position that changes at each step needs no new compilation.
  std::optional<int64_t> optional_integer(const char* name) {
    return declare<int64_t>("SymInt?", name);
  }
  uint32_t bit_set(const char* name) { return declare<uint32_t>("int", name); }
  bool flag(const char* name) { return declare<bool>("bool", name); }
  std::array<int64_t, 3> optional_triple(const char* name) {
    return declare<std::array<int64_t, 3>>("int[]?", name);
  }
  template <class Enum, size_t kCount>
  Enum choice(const char* name, const std::array<flat::Named<Enum>, kCount>& /*choices*/) {
    return declare<Enum>("str", name);
  }
  bool gives(const char* /*name*/, const char* standard) {
    standard_ = std::string("=") + standard;
    return true;
  }
  template <class... Anything>
  void run(const Anything&... /*unused*/) {}

  [[nodiscard]] std::string schema() const { return "(" + arguments_ + ") -> ()"; }

 private:
  // Each written tensor gets an alias set of its own, named after the argument.
  static std::string written(const char* name) { return std::string("Tensor(") + name + "!)"; }

  template <class Value>
  Value declare(const std::string& type, const char* name) {
    arguments_ += (arguments_.empty() ? "" : ", ") + type + " " + name + standard_;
    return {};
  }

  std::string arguments_;
  std::string standard_;  // The default of the argument that is being read.
};

}  // namespace

Object schemas() {
  Object all = own(PyDict_New());
  for (const auto& binding : flat::kBindings<SchemaWriter>) {
    SchemaWriter writer;
    binding.call(writer);
    const Object schema = own(PyUnicode_FromString(writer.schema().c_str()));
    if (PyDict_SetItemString(all.get(), binding.name, schema.get()) != 0) throw PythonError();
  }
  return all;
}

}  // namespace mortar::python
