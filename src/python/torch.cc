#include "torch.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "dlpack.hpp"

namespace mortar::python::torch {
namespace {

using dlpack::DeviceType;
using dlpack::TypeCode;

// References here are kept for the life of the process.
struct Library {
  const dlpack::ExchangeApi* exchange = nullptr;
  PyTypeObject* tensor_type = nullptr;
  PyTypeObject* parameter_type = nullptr;
  PyObject* requires_grad_name = nullptr;
  PyObject* forward_ad = nullptr;
  PyObject* dual_level_name = nullptr;
  PyObject* is_neg = nullptr;
  PyObject* storage_offset = nullptr;
  PyObject* is_grad_enabled = nullptr;
  PyObject* increment_version = nullptr;
  std::vector<PyObject*> observers{};  // Each returns something true while it is recording.
  bool knows_observers = false;        // They have private names, which a release may drop.

  // From the stable C interface, torch/csrc/stable/c/shim.h. Each returns 0 on success.
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, TaskRange run,
                          void* closure) = nullptr;
  int32_t (*get_num_threads)(uint32_t* count) = nullptr;
  // From torch/csrc/inductor/aoti_torch/c/shim.h, which is as stable. It spares a Python call.
  bool (*grad_mode_is_enabled)() = nullptr;
};

Library library;

// PyTorch's pool does not survive a fork: the child would wait for threads that are gone.
bool forked = false;

constexpr std::array<std::pair<dlpack::DataType, DType>, 12> kTypes{{
    {{TypeCode::bfloat, 16, 1}, DType::bf16},
    {{TypeCode::ieee_float, 32, 1}, DType::f32},
    {{TypeCode::ieee_float, 16, 1}, DType::f16},
    {{TypeCode::signed_integer, 64, 1}, DType::i64},
    {{TypeCode::signed_integer, 32, 1}, DType::i32},
    {{TypeCode::signed_integer, 8, 1}, DType::i8},
    {{TypeCode::unsigned_integer, 8, 1}, DType::u8},
    {{TypeCode::float8_e4m3fn, 8, 1}, DType::e4m3},
    {{TypeCode::float8_e4m3fnuz, 8, 1}, DType::e4m3fnuz},
    {{TypeCode::float8_e5m2, 8, 1}, DType::e5m2},
    {{TypeCode::float8_e8m0fnu, 8, 1}, DType::e8m0},
    {{TypeCode::float4_e2m1fn, 4, 2}, DType::e2m1x2},
}};

const dlpack::ExchangeApi* find_exchange_api(PyObject* tensor_type) {
  constexpr const char* kName = "__dlpack_c_exchange_api__";
  if (!has_attribute(tensor_type, kName)) return nullptr;
  const Object capsule = attribute(tensor_type, kName);
  if (PyCapsule_IsValid(capsule.get(), dlpack::kCapsuleName) == 0) return nullptr;
  const auto* api = static_cast<const dlpack::ExchangeApi*>(
      PyCapsule_GetPointer(capsule.get(), dlpack::kCapsuleName));
  const bool usable = api->major_version == dlpack::kMajorVersion && api->borrow_tensor != nullptr;
  return usable ? api : nullptr;
}

template <class Function>
void find_symbol(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
}

void run_on_torch_threads(int64_t tasks, TaskRange run, void* closure, void* /*pool*/) {
  if (library.parallel_for(0, tasks, 1, run, closure) != 0) {
    throw std::runtime_error("PyTorch's parallel_for failed");
  }
}

DType type_of(const Argument& tensor, dlpack::DataType dtype) {
  for (const auto& [known, type] : kTypes) {
    if (dtype == known) return type;
  }
  tensor.refuse_dtype();
}

// PyTorch calls both kinds of GPU "cuda", but DLPack tells them apart.
DeviceType own_gpu_type() {
  static const DeviceType type =
      std::string_view(gpu_backend()) == "hip" ? DeviceType::rocm : DeviceType::cuda;
  return type;
}

Device device_of(const Argument& tensor, const dlpack::Tensor& borrowed) {
  const DeviceType type = borrowed.device_type;
  if (type == DeviceType::cpu || type == DeviceType::cuda_host || type == DeviceType::rocm_host) {
    return Device::cpu();
  }
  static const bool has_gpu = std::string_view(gpu_backend()) != "none";
  if (has_gpu && type == own_gpu_type()) return Device::gpu(borrowed.device_id);

  const std::string build = has_gpu ? std::string("the CPU or a ") + gpu_backend() + " GPU"
                                    : "the CPU, as this build has no GPU back end";
  if (type == DeviceType::cuda) tensor.refuse("is on a cuda GPU", build);
  if (type == DeviceType::rocm) tensor.refuse("is on a hip GPU", build);
  tensor.refuse("is on " + text_of(attribute(tensor.object, "device").get()), build);
}

// A view of freed storage, as sharded models keep, has its offset for an address. Real addresses
// are too high to be an offset, except in the heap of an interpreter that is not relocatable.
bool lacks_storage(const Argument& tensor, const dlpack::Tensor& borrowed) {
  const auto address = reinterpret_cast<uintptr_t>(borrowed.data) + borrowed.byte_offset;
  if (address >= uintptr_t{1} << 40) return false;
  if (std::count(borrowed.shape, borrowed.shape + borrowed.ndim, 0) > 0) return false;
  const Object offset = call(library.storage_offset, tensor.object);
  const size_t element_bytes = size_t{borrowed.dtype.bits} * borrowed.dtype.lanes / 8;
  return borrowed.data == nullptr || address == PyLong_AsSize_t(offset.get()) * element_bytes;
}

std::optional<Start> borrow(const Argument& tensor, dlpack::Tensor& borrowed) {
  if (library.exchange->borrow_tensor(tensor.object, &borrowed) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  if (lacks_storage(tensor, borrowed)) return std::nullopt;
  char* data = static_cast<char*>(borrowed.data);
  return Start{device_of(tensor, borrowed),
               data != nullptr ? data + borrowed.byte_offset : nullptr};
}

}  // namespace

bool connect(PyObject* module) {
  if (!has_attribute(module, "Tensor")) return false;
  Object tensor_type = attribute(module, "Tensor");
  Library found{.exchange = find_exchange_api(tensor_type.get())};
  if (found.exchange == nullptr) return false;

  const Object core = attribute(module, "_C");
  const Object autograd = attribute(module, "autograd");
  const auto keep = [](const Object& owner, const char* name) {
    return attribute(owner.get(), name).release();
  };
  found.requires_grad_name = own(PyUnicode_InternFromString("requires_grad")).release();
  found.forward_ad = keep(autograd, "forward_ad");
  found.dual_level_name = own(PyUnicode_InternFromString("_current_level")).release();
  found.is_neg = keep(tensor_type, "is_neg");
  found.storage_offset = keep(tensor_type, "storage_offset");
  found.is_grad_enabled = attribute(module, "is_grad_enabled").release();
  // The public function only wraps the private one, which is faster.
  found.increment_version = has_attribute(core.get(), "_increment_version")
                                ? keep(core, "_increment_version")
                                : keep(attribute(autograd.get(), "graph"), "increment_version");
  found.knows_observers = has_attribute(found.forward_ad, "_current_level");
  for (const char* name : {"_len_torch_dispatch_stack", "_is_torch_function_mode_enabled"}) {
    found.knows_observers &= has_attribute(core.get(), name);
    if (found.knows_observers) found.observers.push_back(keep(core, name));
  }
  // TorchScript's tracer is being removed from PyTorch.
  if (has_attribute(core.get(), "_is_tracing")) {
    found.observers.push_back(keep(core, "_is_tracing"));
  } else if (has_attribute(module, "jit") &&
             has_attribute(attribute(module, "jit").get(), "trace")) {
    found.knows_observers = false;
  }
  found.parameter_type =
      reinterpret_cast<PyTypeObject*>(keep(attribute(module, "nn"), "Parameter"));
  found.tensor_type = reinterpret_cast<PyTypeObject*>(tensor_type.release());

  if (void* handle = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD)) {
    find_symbol(handle, "torch_parallel_for", found.parallel_for);
    find_symbol(handle, "torch_get_num_threads", found.get_num_threads);
    find_symbol(handle, "aoti_torch_grad_mode_is_enabled", found.grad_mode_is_enabled);
  }
  library = std::move(found);
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return true;
}

bool is_tensor(PyObject* object) {
  return library.tensor_type != nullptr && PyObject_TypeCheck(object, library.tensor_type) != 0;
}

bool is_observed() {
  if (!library.knows_observers) return true;
  const Object dual_level = own(PyObject_GetAttr(library.forward_ad, library.dual_level_name));
  if (PyLong_AsLong(dual_level.get()) >= 0) return true;
  return std::any_of(library.observers.begin(), library.observers.end(),
                     [](PyObject* observer) { return PyObject_IsTrue(call(observer).get()) != 0; });
}

bool is_grad_enabled() {
  if (library.grad_mode_is_enabled != nullptr) return library.grad_mode_is_enabled();
  return is_true(call(library.is_grad_enabled));
}

bool needs_dispatcher(PyObject* tensor, bool grad_enabled) {
  const PyTypeObject* type = Py_TYPE(tensor);
  if (type != library.tensor_type && type != library.parameter_type) return true;
  return grad_enabled && is_true(own(PyObject_GetAttr(tensor, library.requires_grad_name)));
}

void refuse_negated(const Argument& tensor) {
  if (is_true(call(library.is_neg, tensor.object))) {
    tensor.refuse("is a lazily negated view", "the result of its resolve_neg()");
  }
}

MutableView view_of(const Argument& tensor) {
  dlpack::Tensor borrowed{};
  MutableView view;  // Every path returns it, so that it is built in the caller's place.
  const std::optional<Start> start = borrow(tensor, borrowed);
  if (!start) return view;
  tensor.check_rank(borrowed.ndim);
  view.device = start->device;
  view.data = start->data;
  view.dtype = type_of(tensor, borrowed.dtype);
  view.rank = borrowed.ndim;
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = borrowed.shape[axis];
    view.strides[axis] = borrowed.strides[axis];
  }
  return view;
}

std::optional<Start> start_of(const Argument& tensor) {
  dlpack::Tensor borrowed{};
  return borrow(tensor, borrowed);
}

void mark_written(std::span<PyObject* const> tensors) {
  call(library.increment_version, tuple_of(tensors).get());
}

Context context_for(Device device) {
  Context context;
  uint32_t threads = 0;
  if (device.is_gpu()) {
    const auto current_stream = library.exchange->current_work_stream;
    if (current_stream(own_gpu_type(), device.gpu_index, &context.stream) != 0) throw PythonError();
  } else if (library.parallel_for != nullptr && library.get_num_threads != nullptr &&
             library.get_num_threads(&threads) == 0) {
    context.threads = forked ? 1 : static_cast<int32_t>(threads);
    context.parallel_for = run_on_torch_threads;
  }
  return context;
}

}  // namespace mortar::python::torch
