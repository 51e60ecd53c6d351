#include "argument_reader.hpp"

#include <algorithm>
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

int64_t to_integer(const Argument& argument) {
  const std::optional<int64_t> value = to_integer(argument.object);
  if (!value) argument.refuse_value("a 64-bit integer");
  return *value;
}

[[noreturn]] void refuse_unstrided(const Argument& tensor) {
  tensor.refuse("has no strided memory", "a dense tensor that holds data");
}

int64_t integer_at(PyObject* tuple, Py_ssize_t index) {
  PyObject* item = PyTuple_GetItem(tuple, index);
  const std::optional<int64_t> value = item != nullptr ? to_integer(item) : std::nullopt;
  if (!value) throw PythonError();
  return *value;
}

}  // namespace

float ArgumentReader::number(const char* name) { return to_number(next(name, "float")); }

std::optional<float> ArgumentReader::optional_number(const char* name) {
  const Argument argument = next(name, "float?");
  if (argument.object == Py_None) return std::nullopt;
  return to_number(argument);
}

int64_t ArgumentReader::integer(const char* name) { return to_integer(next(name, "int")); }

std::optional<int64_t> ArgumentReader::optional_integer(const char* name) {
  const Argument argument = next(name, "int?");
  // Reading a traced integer would build its value into the graph.
  if (argument.object == Py_None || detoured_) return std::nullopt;
  return to_integer(argument);
}

uint32_t ArgumentReader::bit_set(const char* name) {
  const Argument argument = next(name, "int");
  const int64_t value = to_integer(argument.object).value_or(-1);
  if (value < 0 || value > std::numeric_limits<uint32_t>::max()) {
    argument.refuse_value("a set of flags");
  }
  return static_cast<uint32_t>(value);
}

bool ArgumentReader::flag(const char* name) {
  const Argument argument = next(name, "bool");
  const int truth = PyObject_IsTrue(argument.object);
  if (truth < 0) argument.refuse_type("True or False");
  return truth != 0;
}

std::array<int64_t, 3> ArgumentReader::optional_triple(const char* name) {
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
bool ArgumentReader::is_long(const Layout& largest) {
  double elements = 1;
  for (int axis = 0; axis < largest.rank; ++axis) {
    elements *= static_cast<double>(largest.shape[axis]);
  }
  return largest.device.is_gpu() || elements >= kLongCallElements;
}

std::string_view ArgumentReader::text_or_empty(PyObject* object) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object, &size);
  return text != nullptr ? std::string_view(text, size) : std::string_view();
}

Argument ArgumentReader::next(const char* name, const char* type) {
  if (position_ < arguments_.size()) return {operator_name_, name, arguments_[position_++]};
  Argument{operator_name_, name, Py_None}.refuse("is missing", type);
}

MutableView ArgumentReader::array(const char* name, bool written) {
  const Argument argument = next(name, "Tensor");
  if (argument.object == Py_None) return {};
  if (torch::is_tensor(argument.object)) return tensor(argument, written);
  if (caller_ == Caller::graph) return window(argument);
  if (!numpy::is_array(argument.object)) {
    argument.refuse_type("a NumPy array, or a tensor of PyTorch 2.10 or later");
  }
  if (numpy_argument_ == nullptr) numpy_argument_ = name;
  return numpy::view_of(argument, written);
}

MutableView ArgumentReader::tensor(const Argument& argument, bool written) {
  if (caller_ != Caller::graph) {
    // A tensor that is updated in place comes twice, and each question to PyTorch is slow.
    const auto earlier = arguments_.first(position_ - 1);
    if (std::find(earlier.begin(), earlier.end(), argument.object) == earlier.end()) {
      examine(argument);
    }
    if (written) written_.at(written_count_++) = argument.object;
  }
  MutableView view = detoured_ ? MutableView() : torch::view_of(argument);
  if (!view && !detoured_) {
    if (caller_ != Caller::program) refuse_unstrided(argument);
    detoured_ = true;
  }
  return view;
}

void ArgumentReader::examine(const Argument& tensor) {
  if (caller_ == Caller::program && !detoured_) {
    if (!grad_enabled_.has_value()) {
      grad_enabled_ = torch::is_grad_enabled();
      detoured_ = torch::is_observed();
    }
    detoured_ = detoured_ || torch::needs_dispatcher(tensor.object, *grad_enabled_);
  }
  if (!detoured_) torch::refuse_negated(tensor);
}

// (tensor, (DType, offset in bytes, *shape, *strides)). Python builds the inner tuple only once.
MutableView ArgumentReader::window(const Argument& argument) {
  constexpr int kShapeAt = 2;
  if (PyTuple_CheckExact(argument.object) == 0 || PyTuple_Size(argument.object) != 2) {
    argument.refuse_type("a tensor");
  }
  const Argument buffer{operator_name_, argument.name, PyTuple_GetItem(argument.object, 0)};
  if (buffer.object != last_buffer_) {
    if (!torch::is_tensor(buffer.object)) buffer.refuse_type("a tensor");
    const auto start = torch::start_of(buffer);
    if (!start) refuse_unstrided(buffer);
    last_start_ = *start;
    last_buffer_ = buffer.object;
  }

  PyObject* numbers = PyTuple_GetItem(argument.object, 1);
  MutableView view;
  view.device = last_start_.device;
  view.dtype = static_cast<DType>(integer_at(numbers, 0));
  if (last_start_.data != nullptr) view.data = last_start_.data + integer_at(numbers, 1);
  view.rank = static_cast<int32_t>(PyTuple_Size(numbers) - kShapeAt) / 2;
  argument.check_rank(view.rank);
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = integer_at(numbers, kShapeAt + axis);
    view.strides[axis] = integer_at(numbers, kShapeAt + view.rank + axis);
  }
  return view;
}

bool ArgumentReader::is_ready() const {
  if (position_ != arguments_.size()) {
    Argument{operator_name_, "the call", Py_None}.refuse(
        "has " + std::to_string(arguments_.size()) + " arguments", std::to_string(position_));
  }
  if (detoured_ && numpy_argument_ != nullptr) {
    Argument{operator_name_, numpy_argument_, Py_None}.refuse(
        "is a NumPy array", "a tensor, because autograd, a mode or a subclass follows the others");
  }
  return !detoured_;
}

}  // namespace mortar::python
