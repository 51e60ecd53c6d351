"""Every kind of tensor and array is computed rightly, or refused by name."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import mortar
from helpers import assert_same_bits, gaussian, norm, run_script
from samples import SAMPLES, convert, layouts, outputs_of, sample

X = gaussian(4, 8, dtype=torch.float32)


def view_of_freed_storage(rows):
    whole = X.clone()
    view = whole[rows]
    whole.untyped_storage().resize_(0)
    return view


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.complex(X, X).conj().imag, "is a lazily negated view"),
        (lambda: torch._neg_view(X), "is a lazily negated view"),
        (X.to_sparse, "has no strided memory"),
        (X.to_sparse_csr, "has no strided memory"),
        (lambda: torch.nested.nested_tensor([X, X[:2]]), "has no strided memory"),
        (lambda: view_of_freed_storage(slice(0, 2)), "has no strided memory"),
        (lambda: view_of_freed_storage(slice(2, 4)), "has no strided memory"),
        (X.bool, "has type torch.bool"),
        (lambda: X.numpy().astype(X.numpy().dtype.newbyteorder()), "is byte-swapped"),
        (lambda: np.ones(8, np.dtype(ml_dtypes.bfloat16).newbyteorder()), "is byte-swapped"),
        (lambda: np.ones((4, 8)), "has type float64"),
        (lambda: np.ones((4, 8), object), "has type object"),
        (lambda: np.ones(8, ml_dtypes.float4_e2m1fn), "has type float4_e2m1fn"),
        (lambda: np.ones(4, [("row", "f4", 8), ("tag", "u1")])["row"], "has a stride of 33 bytes"),
        (lambda: np.ones(33, np.uint8)[1:].view(np.float32), ".*align"),
        (lambda: [1.0, 2.0], "has type list"),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_unreadable_arrays_are_refused(make, message, mode):
    x = make()
    with mode(), pytest.raises(mortar.Error, match=f"^rms_norm: x {message}"):
        norm(x)


def test_a_negated_view_is_refused_as_an_output_of_the_torch_operator():
    out = torch._neg_view(torch.zeros_like(X))
    with torch.inference_mode(), pytest.raises(mortar.Error, match="out is a lazily negated"):
        torch.ops.mortar.rms_norm(X, None, 1e-6, 0.0, None, None, 0, out)


def test_read_only_arrays_are_read_but_never_written():
    frozen = np.frombuffer(X.numpy().tobytes(), np.float32).reshape(X.shape)
    assert_same_bits(norm(frozen), norm(X))
    with pytest.raises(mortar.Error, match=r"^rms_norm: out is read-only"):
        norm(frozen, out=frozen)
    with pytest.raises(mortar.Error, match=r"^rms_norm: residual_out is read-only"):
        norm(X.numpy(), residual=frozen)
    assert_same_bits(frozen, X)


def test_reversed_broadcast_and_mapped_arrays(tmp_path):
    x, expected = X.numpy(), norm(X).numpy()
    assert_same_bits(norm(x[::-1]), expected[::-1])
    assert_same_bits(norm(np.broadcast_to(x[1], (3, 8))), expected[[1, 1, 1]])
    np.save(tmp_path / "x.npy", x)
    assert_same_bits(norm(np.load(tmp_path / "x.npy", mmap_mode="r")), expected)


def test_tensors_and_arrays_mix_unless_autograd_follows_one():
    weight = torch.nn.Parameter(gaussian(8))
    assert_same_bits(norm(X.numpy(), weight.detach()), norm(X, weight))
    with pytest.raises(mortar.Error, match=r"^rms_norm: x is a NumPy array; expected a tensor"):
        norm(X.numpy(), weight)


def test_subclasses_keep_their_type_and_behaviour():
    class Tagged(torch.Tensor):
        pass

    tagged = norm(X.as_subclass(Tagged))
    assert type(tagged) is Tagged
    assert_same_bits(tagged.as_subclass(torch.Tensor), norm(X))

    both = norm(TwoTensor(X, X + 1))
    assert_same_bits((both.a, both.b), (norm(X), norm(X + 1)))


def test_a_lazily_zero_tensor_is_refused():
    with pytest.raises(mortar.Error, match=r"^rms_norm: x "):
        norm(torch._efficientzerotensor(4, 8))


@pytest.mark.parametrize("name", [each for each in SAMPLES if not each.startswith("gather")])
@pytest.mark.parametrize("kind", ["fake", "meta"])
def test_tensors_without_data_give_the_real_layouts(name, kind):
    function, arguments = sample(name)
    hollow = FakeTensorMode().from_tensor if kind == "fake" else lambda each: each.to("meta")
    actual = outputs_of(function(**convert(arguments, hollow)))
    assert layouts(actual) == layouts(outputs_of(function(**arguments)))


def test_one_meta_tensor_among_real_ones_is_refused():
    with pytest.raises(mortar.Error, match=r"^rms_norm: weight is on meta; expected cpu"):
        norm(X, torch.ones(8, device="meta"))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_tracing_real_tensors_records_the_call(pre_dispatch):
    graph = make_fx(lambda x: norm(x), pre_dispatch=pre_dispatch)(X)
    assert_same_bits(graph(X + 1), norm(X + 1))


def test_a_default_device_changes_nothing():
    expected = norm(X)
    with torch.device("meta"):
        actual = norm(X)
    assert_same_bits(actual, expected)


def test_another_vendors_gpu_is_refused():
    # A stand-in for PyTorch, whose DLPack table reports the device that a test asks for.
    out = run_script("""
        import ctypes, struct

        DEVICE_TYPES = {"cuda": 2, "hip": 10}

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
        def borrow(tensor, out):
            fields = struct.pack("PiiiBBHPPQ", 1 << 44, tensor.kind, 0, 0, 2, 32, 1, 0, 0, 0)
            ctypes.memmove(out, fields, len(fields))
            return 0

        address = ctypes.cast(borrow, ctypes.c_void_p).value
        table = ctypes.create_string_buffer(struct.pack("II6P", 1, 3, 0, 0, 0, 0, address, 0))
        capsule = ctypes.pythonapi.PyCapsule_New
        capsule.restype, name = ctypes.py_object, b"dlpack_exchange_api"

        class Tensor:
            __dlpack_c_exchange_api__ = capsule(table, name, None)
            is_neg = storage_offset = staticmethod(lambda tensor: 0)

        class Anything:
            def __getattr__(self, name):
                return self

        import mortar
        torch = Anything()
        torch.Tensor = Tensor
        assert mortar._native.connect_torch(torch)
        for vendor, Tensor.kind in DEVICE_TYPES.items():
            if vendor != mortar.gpu_backend():
                try:
                    mortar._native.bind("rms_norm", None)(Tensor())
                except mortar.Error as error:
                    print(error)
    """)
    others = [vendor for vendor in ("cuda", "hip") if vendor != mortar.gpu_backend()]
    assert [line.partition(";")[0] for line in out.splitlines()] == [
        f"rms_norm: x is on a {vendor} GPU" for vendor in others
    ]
