// mortar._native. It keeps to CPython's stable ABI, so one build serves 3.11 and later.
#include <algorithm>
#include <array>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "argument_reader.hpp"
#include "flat/operators.hpp"
#include "mortar/error.hpp"
#include "mortar/runtime.hpp"
#include "object.hpp"
#include "ops/overlap.hpp"
#include "schemas.hpp"
#include "torch.hpp"

namespace mortar::python {
namespace {

// The classes of mortar.errors, kept for the life of the process.
PyObject* error_class = nullptr;
PyObject* device_error_class = nullptr;

/// Returns what `body` returns, or null with its exception translated.
template <class Body>
PyObject* guarded(const Body& body) {
  try {
    return body();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const Error& error) {
    PyErr_SetString(error_class, error.what());
  } catch (const DeviceError& error) {
    PyErr_SetString(device_error_class, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyCFunction as_method(PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

constexpr const auto& kBindings = flat::kBindings<ArgumentReader>;

// `self` is what flat_function() made: (the operator's index, its detour or None).
template <Caller kCaller>
PyObject* call_operator(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] {
    const auto& binding = kBindings[PyLong_AsSize_t(PyTuple_GetItem(self, 0))];
    const std::span<PyObject* const> objects(arguments, count);
    ArgumentReader reader(binding.name, objects, kCaller);
    binding.call(reader);
    if (!reader.detoured()) return Py_NewRef(Py_None);
    return PyObject_CallObject(PyTuple_GetItem(self, 1), tuple_of(objects).get());
  });
}

template <Caller kCaller>
PyObject* flat_function(const char* name, PyObject* detour) {
  static PyMethodDef definition{"flat_call", as_method(call_operator<kCaller>), METH_FASTCALL,
                                nullptr};
  return guarded([&] {
    for (Py_ssize_t index = 0; index < std::ssize(kBindings); ++index) {
      if (std::string_view(name) != kBindings[index].name) continue;
      return PyCFunction_New(&definition, own(Py_BuildValue("nO", index, detour)).get());
    }
    return PyErr_Format(PyExc_KeyError, "%s", name);
  });
}

PyObject* bind(PyObject* /*module*/, PyObject* arguments) {
  const char* name = nullptr;
  PyObject* detour = nullptr;
  if (PyArg_ParseTuple(arguments, "sO", &name, &detour) == 0) return nullptr;
  return detour == Py_None ? flat_function<Caller::dispatcher>(name, detour)
                           : flat_function<Caller::program>(name, detour);
}

PyObject* bind_in_graph(PyObject* /*module*/, PyObject* arguments) {
  const char* name = nullptr;
  if (PyArg_ParseTuple(arguments, "s", &name) == 0) return nullptr;
  return flat_function<Caller::graph>(name, Py_None);
}

PyObject* connect_torch(PyObject* /*module*/, PyObject* torch_module) {
  return guarded([&] { return Py_NewRef(torch::connect(torch_module) ? Py_True : Py_False); });
}

bool may_any_overlap(std::span<PyObject* const> tensors) {
  std::vector<View> views;
  for (PyObject* tensor : tensors) {
    const View view = torch::is_tensor(tensor) ? torch::view_of({"", "", tensor}) : MutableView();
    if (!view) return true;
    if (std::count(view.shape.begin(), view.shape.begin() + view.rank, 0) > 0) continue;
    for (const View& other : views) {
      const auto distance = static_cast<int64_t>(reinterpret_cast<intptr_t>(other.data) -
                                                 reinterpret_cast<intptr_t>(view.data));
      if (may_overlap(view, other, distance)) return true;
    }
    views.push_back(view);
  }
  return false;
}

PyObject* tensors_may_overlap(PyObject* /*module*/, PyObject* const* tensors, Py_ssize_t count) {
  return guarded([&] {
    try {
      return PyBool_FromLong(may_any_overlap({tensors, static_cast<size_t>(count)}) ? 1 : 0);
    } catch (const Error&) {  // A type or rank that no view has.
      return Py_NewRef(Py_True);
    }
  });
}

PyObject* get_instruction_set(PyObject* /*module*/, PyObject* /*unused*/) {
  return guarded([] { return PyUnicode_FromString(instruction_set()); });
}

PyObject* get_gpu_backend(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyUnicode_FromString(gpu_backend());
}

PyObject* get_gpu_count(PyObject* /*module*/, PyObject* /*unused*/) {
  return guarded([] { return PyLong_FromLong(gpu_count()); });
}

PyObject* get_num_threads(PyObject* /*module*/, PyObject* /*unused*/) {
  return guarded([] {
    const int32_t threads = torch::context_for(Device::cpu()).threads;
    return PyLong_FromLong(threads > 0 ? threads : default_threads());
  });
}

PyObject* wait_for_gpu(PyObject* /*module*/, PyObject* arguments) {
  int index = -1;
  if (PyArg_ParseTuple(arguments, "|i", &index) == 0) return nullptr;
  return guarded([&] {
    without_gil([&] { index < 0 ? synchronize() : synchronize(Device::gpu(index)); });
    return Py_NewRef(Py_None);
  });
}

PyObject* create_module() {
  static auto functions = std::to_array<PyMethodDef>({
      {"bind", bind, METH_VARARGS,
       "bind(name, detour): an operator's flat function. A call that PyTorch's dispatcher has to "
       "see goes to detour(*arguments), unless that is None."},
      {"bind_in_graph", bind_in_graph, METH_VARARGS,
       "bind_in_graph(name): an operator's flat function, for the code that Inductor generates."},
      {"connect_torch", connect_torch, METH_O, "Whether tensors of this PyTorch can be used."},
      {"may_overlap", as_method(tensors_may_overlap), METH_FASTCALL,
       "Whether any two of these tensors share a byte. True where that cannot be told."},
      {"instruction_set", get_instruction_set, METH_NOARGS,
       "The CPU path in use: 'scalar', 'avx2', 'avx512' or 'neon'. MORTAR_ISA forces one."},
      {"gpu_backend", get_gpu_backend, METH_NOARGS,
       "The GPU back end in this build: 'cuda', 'hip' or 'none'."},
      {"gpu_count", get_gpu_count, METH_NOARGS, "The GPUs that the back end can see."},
      {"num_threads", get_num_threads, METH_NOARGS,
       "The threads of a large CPU call: PyTorch's setting if it is loaded, else mortar's own."},
      {"synchronize", wait_for_gpu, METH_VARARGS, "Waits for the GPU of this index, or for all."},
      {},
  });
  static PyModuleDef definition{
      PyModuleDef_HEAD_INIT, "mortar._native", nullptr, -1, functions.data(), {}, {}, {}, {}};

  const Object errors = own(PyImport_ImportModule("mortar.errors"));
  error_class = attribute(errors.get(), "Error").release();
  device_error_class = attribute(errors.get(), "DeviceError").release();

  Object module = own(PyModule_Create(&definition));
  if (PyModule_AddStringConstant(module.get(), "VERSION", version()) != 0 ||
      PyModule_AddObjectRef(module.get(), "SCHEMAS", schemas().get()) != 0) {
    throw PythonError();
  }
  return module.release();
}

}  // namespace
}  // namespace mortar::python

// NOLINTNEXTLINE: CPython chooses this name.
PyMODINIT_FUNC PyInit__native() { return mortar::python::guarded(mortar::python::create_module); }
