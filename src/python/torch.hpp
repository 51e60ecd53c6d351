// PyTorch's tensors, streams and threads. All are found at run time, so nothing links to libtorch
// and one build serves every release from 2.10.
#pragma once

#include <optional>
#include <span>

#include "mortar/runtime.hpp"
#include "mortar/view.hpp"
#include "object.hpp"

namespace mortar::python::torch {

/// Looks up all that is needed in the imported module. False if this PyTorch is too old, in which
/// case none of its objects counts as a tensor.
bool connect(PyObject* module);

bool is_tensor(PyObject* object);

/// Whether a mode, a tracer or forward-mode autograd is following this thread's operators. True
/// if this PyTorch cannot be asked.
bool is_observed();

bool is_grad_enabled();

/// Whether `tensor` is a subclass with behaviour of its own, or one that autograd is following.
bool needs_dispatcher(PyObject* tensor, bool grad_enabled);

/// The memory of a lazily negated view holds the opposite signs, and view_of() does not notice.
void refuse_negated(const Argument& tensor);

/// The tensor's memory. An absent view if it has none with strides: meta, sparse, batched...
MutableView view_of(const Argument& tensor);

struct Start {
  Device device;
  char* data;
};

/// The tensor's first element, whatever its type and rank. Absent as for view_of().
std::optional<Start> start_of(const Argument& tensor);

/// Tells autograd that these were written, so that it refuses to use a copy that it had saved.
void mark_written(std::span<PyObject* const> tensors);

/// PyTorch's current stream on a GPU, or its threads on the CPU: one in a forked child. The default
/// without PyTorch.
Context context_for(Device device);

}  // namespace mortar::python::torch
