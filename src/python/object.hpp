// Owned references, and errors that cross between Python and C++.
#pragma once

#include <Python.h>

#include <exception>
#include <memory>
#include <span>
#include <string>

#include "mortar/error.hpp"
#include "mortar/view.hpp"

namespace mortar::python {

/// Unwinds to the interpreter, whose error indicator is already set.
struct PythonError : std::exception {};

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};

using Object = std::unique_ptr<PyObject, Release>;

/// Takes over the new reference that an API call returned, or throws if the call failed.
inline Object own(PyObject* result) {
  if (result == nullptr) throw PythonError();
  return Object(result);
}

inline Object attribute(PyObject* object, const char* name) {
  return own(PyObject_GetAttrString(object, name));
}

inline bool has_attribute(PyObject* object, const char* name) {
  return PyObject_HasAttrString(object, name) != 0;
}

inline Object call(PyObject* function) { return own(PyObject_CallNoArgs(function)); }

inline Object call(PyObject* function, PyObject* argument) {
  return own(PyObject_CallFunctionObjArgs(function, argument, nullptr));
}

inline bool is_true(const Object& flag) { return flag.get() == Py_True; }

/// str(object).
inline std::string text_of(PyObject* object) {
  const Object text = own(PyObject_Str(object));
  const char* utf8 = PyUnicode_AsUTF8AndSize(text.get(), nullptr);
  if (utf8 == nullptr) throw PythonError();
  return utf8;
}

inline Object tuple_of(std::span<PyObject* const> items) {
  Object tuple = own(PyTuple_New(std::ssize(items)));
  Py_ssize_t index = 0;
  for (PyObject* item : items) PyTuple_SetItem(tuple.get(), index++, Py_NewRef(item));
  return tuple;
}

/// Runs `work` without the interpreter's lock. No destructor takes the lock back, because at exit
/// Python ends a daemon thread there by unwinding its stack.
template <class Work>
void without_gil(const Work& work) {
  std::exception_ptr failure;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  PyEval_RestoreThread(thread);
  if (failure) std::rethrow_exception(failure);
}

/// One argument of a call, and the names that its errors need.
struct Argument {
  const char* operator_name;
  const char* name;
  PyObject* object;

  [[noreturn]] void refuse(const std::string& found, const std::string& expected) const {
    throw Error(std::string(operator_name) + ": " + name + " " + found + "; expected " + expected);
  }

  [[noreturn]] void refuse_type(const std::string& expected) const {
    PyErr_Clear();
    refuse("has type " + text_of(own(PyType_GetName(Py_TYPE(object))).get()), expected);
  }

  [[noreturn]] void refuse_value(const std::string& expected) const {
    PyErr_Clear();
    refuse("is " + text_of(own(PyObject_Repr(object)).get()), expected);
  }

  /// For an array whose elements no operator takes.
  [[noreturn]] void refuse_dtype() const {
    refuse("has type " + text_of(attribute(object, "dtype").get()),
           "f32, f16 or bf16 values, i32 or i64 indices, or 8-bit codes");
  }

  void check_rank(int rank) const {
    if (rank > kMaxRank) {
      refuse("has rank " + std::to_string(rank), "at most " + std::to_string(kMaxRank));
    }
  }
};

}  // namespace mortar::python
