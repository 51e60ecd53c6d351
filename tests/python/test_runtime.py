"""Imports, threads, the interpreter's lock, and memory."""

import contextlib
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import mortar
from helpers import as_numpy, assert_same_bits, gaussian, run_script
from samples import SAMPLES, convert, effects, sample


def test_import_needs_and_loads_neither_pytorch_nor_numpy():
    out = run_script("""
        import sys
        import mortar
        print([name for name in ("torch", "numpy", "ml_dtypes") if name in sys.modules])
        try:
            mortar.rms_norm([1.0], eps=0.0)
        except mortar.Error as error:
            print(error)
    """)
    assert out.startswith("[]\nrms_norm: x has type list")


@pytest.mark.parametrize("order", ["mortar, torch", "torch, mortar"])
def test_either_import_order_registers_the_operators_and_shares_one_thread_pool(order):
    first, second = order.split(", ")
    run_script(f"""
        import importlib.util, os, sys
        import {first}
        importlib.util.find_spec("torch")  # Looking, as Transformers does, is not importing.
        import {second}

        assert torch.ops.mortar.rms_norm.default
        assert "mortar" not in repr(sys.meta_path) + repr(torch.__spec__)

        def threads():
            return len(os.listdir("/proc/self/task"))

        x = torch.empty(512, 4096)
        torch.set_num_threads(1)
        x.fill_(2)
        alone = threads()
        mortar.rms_norm(x, eps=0.0)
        assert threads() == alone and mortar.num_threads() == 1

        torch.set_num_threads(3)
        before = threads()
        assert mortar.rms_norm(x, eps=0.0)[-1, -1] == 1
        assert threads() == before + 2 and mortar.num_threads() == 3
        x.exp()
        assert threads() == before + 2, "PyTorch started a pool of its own"
    """)


def test_a_pytorch_without_the_exchange_api_is_named_not_used(tmp_path):
    (tmp_path / "torch.py").write_text("class Tensor: pass")
    out = run_script(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import mortar, torch
        try:
            mortar.rms_norm(torch.Tensor(), eps=0.0)
        except mortar.Error as error:
            print(error)
    """)
    assert "PyTorch 2.10 or later" in out


def test_without_pytorch_threads_follow_openmp_and_survive_a_fork():
    run_script(
        """
        import os, signal
        import numpy as np
        import mortar

        x = np.random.default_rng(0).standard_normal((512, 4096), np.float32)
        before = len(os.listdir("/proc/self/task"))
        expected = mortar.rms_norm(x, eps=1e-6)
        workers = len(os.listdir("/proc/self/task")) - before
        assert mortar.num_threads() == 3 and workers == min(3, len(os.sched_getaffinity(0))) - 1
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if np.array_equal(mortar.rms_norm(x, eps=1e-6), expected) else 1)
        assert os.wait()[1] == 0
        """,
        OMP_NUM_THREADS="3",
    )


def test_with_pytorch_a_forked_child_runs_on_one_thread():
    run_script("""
        import os, signal
        import numpy as np
        import mortar, torch

        torch.set_num_threads(3)
        array = np.random.default_rng(0).standard_normal((512, 4096), np.float32)
        expected = mortar.rms_norm(torch.from_numpy(array), eps=1e-6).numpy()
        mortar.rms_norm(array, eps=1e-6)
        if os.fork() == 0:
            signal.alarm(20)
            results = [mortar.rms_norm(x, eps=1e-6) for x in (array, torch.from_numpy(array))]
            same = all(np.array_equal(each, expected) for each in results)
            os._exit(0 if same and mortar.num_threads() == 1 else 1)
        assert os.wait()[1] == 0 and mortar.num_threads() == 3
    """)


def test_arrays_do_not_hang_a_child_that_imports_mortar_after_the_fork():
    run_script("""
        import os, signal
        import numpy as np
        import torch

        torch.set_num_threads(3)
        torch.ones(512, 4096).exp()
        if os.fork() == 0:
            signal.alarm(60)
            import mortar
            os._exit(0 if mortar.rms_norm(np.ones((512, 4096), np.float32), eps=0.0).all() else 1)
        assert os.wait()[1] == 0
    """)


def test_instruction_set_can_be_forced():
    script = "import mortar; print(mortar.instruction_set())"
    assert run_script(script, MORTAR_ISA="scalar") == "scalar\n"


def other_threads_run_during(call):
    """Whether the call releases the lock. Nothing else can, while the switch interval is long."""
    gate, ran = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: ran.append(gate.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.release()
        for _ in range(20_000):
            call()
            if ran:
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize(("rows", "releases"), [(1, False), (64, True)])
def test_only_long_calls_release_the_lock(rows, releases):
    x = as_numpy(gaussian(rows, 4096))
    assert other_threads_run_during(lambda: mortar.rms_norm(x, eps=1e-6, out=x)) == releases


def test_calls_from_several_threads():
    inputs = [gaussian(256, 1024, seed=seed) for seed in range(4)] * 8

    def work(x):
        with pytest.raises(mortar.Error, match="eps"):
            mortar.rms_norm(x, eps=-1.0)
        return mortar.rms_norm(x, eps=1e-6)

    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(list(pool.map(work, inputs)), [work(x) for x in inputs])


def test_exit_while_a_daemon_thread_is_in_a_call():
    run_script("""
        import threading
        import numpy as np
        import mortar

        def work(x=np.ones((64, 4096), np.float32)):
            while True:
                mortar.rms_norm(x, eps=1e-6, out=x)
                started.set()

        started = threading.Event()
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """)


def resident_pages():
    return int(Path("/proc/self/statm").read_text().split()[1])


def test_a_million_calls_leave_memory_and_references_as_they_were():
    calls = [sample(name, tokens=1) for name in SAMPLES]
    calls += [(f, convert(a, as_numpy)) for f, a in calls if "dtype" not in a]
    x, weight = gaussian(1, 64), torch.nn.Parameter(gaussian(64))
    calls += [
        (mortar.rms_norm, {"x": x, "weight": weight, "eps": 1e-6}),
        (mortar.rms_norm, {"x": x, "eps": -1.0}),
        (mortar.rms_norm, {"x": x.double(), "eps": 1e-6}),
        (mortar.rms_norm, {"x": as_numpy(x)[(None,) * 5], "eps": 1e-6}),
    ]
    watched = [each for _, arguments in calls for each in effects(lambda **_: None, arguments)]

    def after(rounds):
        for _ in range(rounds):
            for function, arguments in calls:
                with contextlib.suppress(mortar.Error):
                    function(**arguments)
        gc.collect()
        return (
            [sys.getrefcount(each) for each in watched],
            sys.getallocatedblocks(),
            resident_pages(),
        )

    # Long enough to fill Python's lists of free tuples, which keep 2,000 of each length.
    references, objects, pages = after(2000)
    references_then, objects_then, pages_then = after(20_001)
    assert references_then == references
    # Each of the calls is made over 20,000 times, so a leak in any one would pass these limits.
    assert objects_then - objects < 1000
    assert pages_then - pages < 64


@pytest.mark.parametrize("device", [None, "cpu", torch.device("cpu"), "cuda"])
def test_synchronize_with_nothing_to_report(device):
    assert mortar.synchronize(device) is None


@pytest.mark.parametrize("device", [-1, "mps", "cuda:x", 1.5])
def test_synchronize_names_a_bad_device(device):
    with pytest.raises(mortar.Error, match=r"^synchronize: device is "):
        mortar.synchronize(device)


def test_synchronize_refuses_a_gpu_that_is_not_there():
    with pytest.raises((mortar.Error, mortar.DeviceError)):
        mortar.synchronize(mortar.gpu_count())
