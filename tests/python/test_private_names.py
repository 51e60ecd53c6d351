"""Without one of the private names that mortar uses, PyTorch still imports and no result is wrong.

Run as a script, this file tries each name in a forked child that has not imported mortar yet.
"""

import contextlib
import importlib
import os
import pkgutil
import re
import sys
import traceback
from pathlib import Path

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

NAMES = [
    "torch._C:_AutoDispatchBelowAutograd",
    "torch._C:_increment_version",
    "torch._C:_is_torch_function_mode_enabled",
    "torch._C:_is_tracing",
    "torch._C:_len_torch_dispatch_stack",
    "torch._dynamo.symbolic_convert:InstructionTranslator",
    "torch._dynamo.symbolic_convert:InstructionTranslator.current_tx",
    "torch._guards:TracingContext.get",
    "torch._higher_order_ops.auto_functionalize:get_base",
    "torch._inductor.ir:FallbackKernel",
    "torch._inductor.ir:ReinterpretView",
    "torch._inductor.lowering:register_lowering",
    "torch._inductor.virtualized:V",
    "torch._ops:OpOverload._schema",
    "torch._subclasses.functional_tensor:FunctionalTensorMode",
    "torch.autograd.forward_ad:_current_level",
    "torch.utils._sympy.interp:sympy_interp",
    "torch.utils._sympy.reference:PythonReferenceAnalysis",
]


def lose(name):
    """Hides the name from mortar, as if it had been renamed: PyTorch's own code still finds it."""
    module, _, path = name.partition(":")
    path, _, attribute = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{path}")
    in_class = isinstance(owner, type)
    value = vars(owner).get(attribute)

    class Hidden:
        def __get__(self, instance, kind):
            if sys._getframe(1).f_globals["__name__"].startswith("mortar"):
                raise AttributeError(attribute)
            if in_class and value is not None:
                return value.__get__(instance, kind)
            return vars(instance)[attribute]

        def __set__(self, instance, new):
            vars(instance)[attribute] = new

    if in_class:
        setattr(owner, attribute, Hidden())
    else:
        owner.__class__ = type("Module", (type(owner),), {attribute: Hidden()})


def try_without(name):
    lose(name)
    mortar = importlib.import_module("mortar")
    x, ones = torch.full((2, 16), 2.0), torch.ones(2, 16)

    def norm(x, **options):
        return mortar.rms_norm(x, eps=0.0, **options)

    def right_or_refused():
        return contextlib.suppress(RuntimeError, AttributeError, ImportError)

    assert (mortar.rms_norm(x.numpy(), eps=0.0) == 1).all()
    with right_or_refused():
        out = torch.zeros(2, 16)
        norm(x, out=out)
        assert torch.equal(out, ones)
        assert out._version > 0
    with right_or_refused():
        assert norm(x.clone().requires_grad_()).grad_fn is not None
    with right_or_refused(), forward_ad.dual_level():
        norm(forward_ad.make_dual(x, x))
        raise AssertionError("the tangent was dropped")

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator.namespace)
            return operator(*args, **(kwargs or {}))

    with right_or_refused(), Watcher():
        seen = []
        norm(x)
        assert "mortar" in seen

    def layer(left, right, row):
        norm(x, residual=left[row : row + 2], out=right[:2])

    # Without a name of Inductor's, calls only go by the dispatcher.
    for_speed = "_inductor" in name
    compiled = torch.compile(layer, backend="inductor" if for_speed else "aot_eager")
    with contextlib.nullcontext() if for_speed else right_or_refused():
        for first, row in [(2, 0), (5, 0), (1, 2)]:
            actual, expected = torch.zeros(12, 32), torch.zeros(12, 32)
            compiled(*actual[first : first + 4].chunk(2, 1), row)
            expected[first + row : first + row + 2, :16], expected[first : first + 2, 16:] = 2, 1
            assert torch.equal(actual, expected)


def test_losing_a_private_name_gives_a_right_result_or_an_error():
    from helpers import finish, start_python

    status, out, err = finish(start_python(__file__, TORCHINDUCTOR_FORCE_DISABLE_CACHES="1"))
    assert status == 0, err
    assert out.split() == NAMES, err


def test_the_names_that_are_imported_from_private_modules_are_all_tried():
    import mortar

    source = "".join(path.read_text() for path in Path(mortar.__file__).parent.glob("_*.py"))
    imports = re.findall(r"from (torch\S*\._\S+) import (\w+)", source)
    imports.remove(("torch._inductor", "ir"))  # A module, whose members are listed.
    assert {":".join(each) for each in imports} <= set(NAMES)


def test_importing_pytorch_survives_a_failure_to_register():
    from helpers import run_script

    out = run_script("""
        import sys
        import mortar
        sys.modules["mortar._torch_ops"] = None
        import torch

        print(mortar.rms_norm(torch.full((1,), 2.0), eps=0.0).item())
        try:
            mortar.rms_norm(torch.ones(1, requires_grad=True), eps=0.0)
        except RuntimeError as error:
            print(error)
    """)
    assert out.startswith("1.0\nmortar.rms_norm could not be registered")


if __name__ == "__main__":
    torch.compile(torch.mm)(torch.ones(2, 2), torch.ones(2, 2))  # Its imports are slow.
    for name in NAMES:
        if os.fork() == 0:
            try:
                try_without(name)
                print(name, flush=True)
            except BaseException:
                print(name, traceback.format_exc(), file=sys.stderr, flush=True)
            os._exit(0)
        os.wait()
