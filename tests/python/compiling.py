"""The flat calls that the samples make."""

from torch.utils._python_dispatch import TorchDispatchMode

from samples import sample

# Inductor copies with a kernel of its own, or with one of these operators.
COPYING = r"cpp_fused|aten\.(copy|clone)"


class Recorder(TorchDispatchMode):
    """Holds back mortar's calls, and keeps them."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace != "mortar":
            return operator(*args, **(kwargs or {}))
        self.calls.append((operator, args))
        return None


def flat_call(name, tokens=5):
    function, arguments = sample(name, tokens)
    with Recorder() as recorder:
        function(**arguments)
    (call,) = recorder.calls
    return call
