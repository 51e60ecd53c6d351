#include "call.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "numpy.hpp"

namespace mortar::python {
namespace {

// A call on this many elements takes several microseconds, which dwarfs releasing the lock.
constexpr double kLongCallElements = 1 << 16;

// A plain cast gives zero for a subnormal if the caller has set its thread to flush them.
float narrow(double value) {
  const double size = std::fabs(value);
  if (!(size < std::numeric_limits<float>::min())) return static_cast<float>(value);
  const auto units = static_cast<uint32_t>(std::nearbyint(size * 0x1p149));
  return std::bit_cast<float>(std::signbit(value) ? units | 0x80000000U : units);
}

float to_number(const Argument& argument) {
  const double value = PyFloat_AsDouble(argument.object);
  if (value == -1 && PyErr_Occurred() != nullptr) argument.refuse_type("a number");
  return narrow(value);
}

std::optional<int64_t> to_integer(PyObject* object) {
  const int64_t value = PyLong_AsLongLong(object);
  if (value == -1 && PyErr_Occurred() != nullptr) return std::nullopt;
  return value;
}

}  // namespace

float Call::number(const char* name) {
  const Argument argument = next(name, "float");
  return schema_ != nullptr ? 0 : to_number(argument);
}

std::optional<float> Call::optional_number(const char* name) {
  const Argument argument = next(name, "float?");
  if (argument.object == Py_None) return std::nullopt;
  return to_number(argument);
}

int64_t Call::integer(const char* name) {
  const Argument argument = next(name, "int");
  if (schema_ != nullptr) return 0;
  const std::optional<int64_t> value = to_integer(argument.object);
  if (!value) argument.refuse_value("a 64-bit integer");
  return *value;
}

uint32_t Call::bit_set(const char* name) {
  const Argument argument = next(name, "int");
  if (schema_ != nullptr) return 0;
  const int64_t value = to_integer(argument.object).value_or(-1);
  if (value < 0 || value > std::numeric_limits<uint32_t>::max()) {
    argument.refuse_value("a set of flags");
  }
  return static_cast<uint32_t>(value);
}

bool Call::flag(const char* name) {
  const Argument argument = next(name, "bool");
  const int truth = PyObject_IsTrue(argument.object);
  if (truth < 0) argument.refuse_type("True or False");
  return truth != 0;
}

std::array<int64_t, 3> Call::optional_triple(const char* name) {
  constexpr const char* kExpected = "None, or 3 integers that are not all 0";
  const Argument argument = next(name, "int[]?");
  std::array<int64_t, 3> values{};
  if (argument.object == Py_None) return values;
  if (PySequence_Size(argument.object) != std::ssize(values)) argument.refuse_value(kExpected);
  for (int index = 0; index < std::ssize(values); ++index) {
    const auto value = to_integer(own(PySequence_GetItem(argument.object, index)).get());
    if (!value) argument.refuse_value(kExpected);
    values[index] = *value;
  }
  if (values == std::array<int64_t, 3>{}) argument.refuse_value(kExpected);
  return values;
}

// A launch waits when the GPU's queue is full, so its size says nothing.
bool Call::is_long(const Layout& largest) {
  double elements = 1;
  for (int axis = 0; axis < largest.rank; ++axis) {
    elements *= static_cast<double>(largest.shape[axis]);
  }
  return largest.device.is_gpu() || elements >= kLongCallElements;
}

std::string_view Call::text_or_empty(PyObject* object) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object, &size);
  return text != nullptr ? std::string_view(text, size) : std::string_view();
}

Argument Call::next(const char* name, const char* type) {
  if (position_ < arguments_.size()) return {operator_name_, name, arguments_[position_++]};
  const Argument missing{operator_name_, name, Py_None};
  if (schema_ == nullptr) missing.refuse("is missing", type);
  declare(name, type);
  return missing;
}

// Each written tensor gets an alias set of its own, named after the argument.
void Call::declare(const char* name, std::string type) {
  if (const size_t mark = type.find('!'); mark != std::string::npos) type.insert(mark, name);
  schema_->append(schema_->empty() ? "" : ", ").append(type).append(" ").append(name);
  if (standard_ != nullptr) schema_->append("=").append(standard_);
}

MutableView Call::array(const char* name, const char* type, bool written) {
  const Argument argument = next(name, type);
  if (argument.object == Py_None) return {};
  if (torch::is_tensor(argument.object)) return tensor(argument, written);
  if (!numpy::is_array(argument.object)) {
    argument.refuse_type("a NumPy array, or a tensor of PyTorch 2.10 or later");
  }
  if (numpy_argument_ == nullptr) numpy_argument_ = name;
  return numpy::view_of(argument, written);
}

MutableView Call::tensor(const Argument& argument, bool written) {
  if (may_detour_ && !grad_enabled_.has_value()) {
    grad_enabled_ = torch::is_grad_enabled();
    detoured_ = torch::is_observed();
  }
  if (may_detour_ && !detoured_)
    detoured_ = torch::needs_dispatcher(argument.object, *grad_enabled_);

  if (!detoured_) torch::refuse_negated(argument);
  MutableView view = detoured_ ? MutableView() : torch::view_of(argument);
  if (!view && !detoured_) {
    if (!may_detour_) argument.refuse("has no strided memory", "a dense tensor that holds data");
    detoured_ = true;
  }
  if (written) written_.at(written_count_++) = argument.object;
  return view;
}

bool Call::is_ready() const {
  if (position_ != arguments_.size()) {
    Argument{operator_name_, "the call", Py_None}.refuse(
        "has " + std::to_string(arguments_.size()) + " arguments", std::to_string(position_));
  }
  if (detoured_ && numpy_argument_ != nullptr) {
    Argument{operator_name_, numpy_argument_, Py_None}.refuse(
        "is a NumPy array", "a tensor, because autograd, a mode or a subclass follows the others");
  }
  return schema_ == nullptr && !detoured_;
}

}  // namespace mortar::python
