"""The flat functions that Inductor's generated code imports, by the operators' names."""

from mortar import _native

globals().update({name: _native.bind_in_graph(name) for name in _native.SCHEMAS})
