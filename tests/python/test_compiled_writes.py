"""A compiled call writes the bytes that an eager one does, wherever its tensors lie.

Each case places the written tensors of a sample in pools, by chains of views that are taken partly
outside the graph and partly inside. It then calls one graph with several layers and rows.
MORTAR_COMPILE_CASES sets the number of cases for each sample, and MORTAR_COMPILE_SEED the first.
"""

import contextlib
import dataclasses
import os
import random

import pytest
import torch

import mortar
from helpers import assert_same_bits, gaussian, norm
from mortar.calls.arguments import bits as as_integers
from mortar.calls.flat import flat_call
from samples import SAMPLES, sample

FIRST_SEED = int(os.environ.get("MORTAR_COMPILE_SEED", "0"))
CASES = int(os.environ.get("MORTAR_COMPILE_CASES", max(64 // len(SAMPLES), 1)))
SEEDS = range(FIRST_SEED, FIRST_SEED + CASES)
LAYERS, SPARE_ROWS = 4, 3

pytestmark = pytest.mark.usefixtures("empty_caches")


@dataclasses.dataclass
class Place:
    """A tensor's part of a pool, which is [layers, rows, columns, ...] in the order of memory."""

    pool: int
    rows: int
    first_column: int
    columns: int
    axes: list
    dtype: torch.dtype
    steps: list
    steps_outside: int

    def take(self, tensor, steps, layer, row):
        for step in steps:
            if step == "layer":
                tensor = tensor[layer]
            elif step == "rows":
                tensor = tensor[row:]
            elif step == "own rows":
                tensor = tensor[1 : 1 + self.rows]
            elif step == "columns":
                tensor = tensor[:, self.first_column : self.first_column + self.columns]
            elif step == "axes":
                tensor = tensor.permute(self.axes)
            elif step == "dtype":
                tensor = tensor.view(self.dtype)
        return tensor


@dataclasses.dataclass
class Case:
    operator: object
    arguments: tuple
    pools: list  # The shape and type of each.
    places: dict  # By the position of the argument.
    calls: list  # The layer and row of each.

    def new_pools(self):
        noise = torch.Generator().manual_seed(0)
        # No type has a NaN among these bytes.
        return [
            torch.randint(64, (*shape, dtype.itemsize), generator=noise, dtype=torch.uint8)
            .view(dtype)
            .squeeze(-1)
            .clone()
            for shape, dtype in self.pools
        ]

    def inputs(self, pools, layer, row, shares_inputs):
        """Puts the sample's values in the pools, and returns the tensors that enter the graph."""
        inputs, made = {}, {}
        for position, argument in enumerate(self.arguments):
            if place := self.places.get(position):
                pool = pools[place.pool]
                as_integers(place.take(pool, place.steps, layer, row)).copy_(as_integers(argument))
                outside = place.take(pool, place.steps[: place.steps_outside], layer, row)
                key = (outside.data_ptr(), outside.shape, outside.dtype, shares_inputs or position)
                inputs[position] = made.setdefault(key, outside)
            elif isinstance(argument, torch.Tensor):
                inputs[position] = argument
        return list(inputs.values())

    def program(self):
        operator, places = self.operator, self.places
        constants = [None if isinstance(each, torch.Tensor) else each for each in self.arguments]
        positions = [at for at, each in enumerate(self.arguments) if isinstance(each, torch.Tensor)]

        class Program(torch.nn.Module):
            def forward(self, tensors, layer):
                arguments = list(constants)
                for position, tensor in zip(positions, tensors, strict=True):
                    if position in places:
                        place = places[position]
                        tensor = place.take(tensor, place.steps[place.steps_outside :], layer, 1)
                    arguments[position] = tensor
                operator(*arguments)

        return Program()


def draw_case(name, draw):
    operator, arguments = flat_call(*sample(name))
    tensors = {at: each for at, each in enumerate(arguments) if isinstance(each, torch.Tensor)}
    written = [at for at in tensors if operator._schema.arguments[at].is_write]
    for at in written:  # An output may serve as an input too, and was allocated empty.
        as_integers(tensors[at]).fill_(60)
    read = [at for at in tensors if at not in written and tensors[at].ndim > 1]
    pools, places = [], {}
    outside, retypes = draw.randrange(6), draw.random() < 0.25
    for position in written + [at for at in read if draw.random() < 0.6]:
        tensor = tensors[position]
        order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
        rows, *row = (tensor.shape[axis] for axis in order)
        twins = [
            places[at]
            for at in written
            if at in places
            and (tensors[at].shape, tensors[at].dtype) == (tensor.shape, tensor.dtype)
        ]
        if position in read and twins and draw.random() < 0.5:  # In place.
            places[position] = draw.choice(twins)
            continue

        stored = as_integers(tensor).dtype if retypes else tensor.dtype
        alike = [
            index
            for index, (shape, dtype) in enumerate(pools)
            if row and (shape[1], shape[3:], dtype) == (rows + SPARE_ROWS, row[1:], stored)
            and len(shape) > 2
        ]  # fmt: skip
        if alike and draw.random() < 0.8:
            pool = draw.choice(alike)
            first_column = pools[pool][0][2]
            pools[pool][0][2] += row[0]
        else:
            pool, first_column = len(pools), 0
            pools.append(([LAYERS, rows + SPARE_ROWS, *row], stored))
        steps = ["layer", "rows", "own rows", "columns" if row else "", "axes"]
        if retypes:
            steps.insert(draw.randrange(6), "dtype")
        axes = [order.index(axis) for axis in range(tensor.ndim)]
        columns = row[0] if row else 0
        cut = outside if draw.random() < 0.85 else draw.randrange(7)
        places[position] = Place(pool, rows, first_column, columns, axes, tensor.dtype, steps, cut)
    calls = [(layer, draw.randrange(SPARE_ROWS)) for layer in draw.sample(range(LAYERS), LAYERS)]
    return Case(operator, arguments, pools, places, calls)


def valid_case(name, draw, suits=lambda case, inputs: True):
    """A case whose layouts and aliases the operator accepts."""
    for _ in range(200):
        case = draw_case(name, draw)
        inputs = case.inputs(case.new_pools(), 0, 0, True)
        if suits(case, inputs):
            with contextlib.suppress(mortar.Error):
                case.program()(inputs, 0)
                return case
    raise AssertionError(f"{name} refuses every case")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", SAMPLES)
def test_compiled_calls_write_what_eager_calls_do(name, seed):
    draw = random.Random(f"{name} {seed}")
    case = valid_case(name, draw)
    program, shares_inputs = case.program(), draw.random() < 0.7
    backend = draw.choice(["inductor", "inductor", "inductor", "aot_eager"])
    dynamic = draw.choice([False, None, True])
    mode = draw.choice([torch.no_grad, torch.inference_mode])
    second_way = draw.random() < 0.7  # vLLM turns it off.
    print(backend, dynamic, mode, second_way, *case.places.items(), case.calls, sep="\n")

    compiled = torch.compile(program, fullgraph=True, dynamic=dynamic, backend=backend)
    with mode(), torch._inductor.config.patch(enable_auto_functionalized_v2=second_way):
        actual, expected = case.new_pools(), case.new_pools()
        for index, (layer, row) in enumerate(case.calls):
            if index == LAYERS - 1:  # The last graph may come from the caches on disk.
                torch.compiler.reset()
            program(case.inputs(expected, layer, row, shares_inputs), layer)
            compiled(case.inputs(actual, layer, row, shares_inputs), layer)
            assert_same_bits(actual, expected)


def can_be_exported(case, inputs):
    """PyTorch refuses written inputs that share a storage, and mortar two retyped views of one."""
    retyped = [place.pool for place in case.places.values() if "dtype" in place.steps]
    storages = {each.untyped_storage() for each in inputs}
    return len(storages) == len(set(inputs)) and len(retyped) == len(set(retyped))


@pytest.mark.parametrize("seed", SEEDS[: max(CASES // 3, 1)])
@pytest.mark.parametrize("name", SAMPLES)
def test_exported_calls_write_what_eager_calls_do(name, seed):
    case = valid_case(name, random.Random(f"export {name} {seed}"), can_be_exported)
    program, (inner_layer, row) = case.program(), case.calls[0]
    print(*case.places.items(), case.calls, sep="\n")
    examples = case.inputs(case.new_pools(), inner_layer, row, True)
    distinct = tuple(dict.fromkeys(examples))
    sources = [[id(one) for one in distinct].index(id(each)) for each in examples]

    class EachInputOnce(torch.nn.Module):
        def forward(self, *tensors):
            program.forward([tensors[source] for source in sources], inner_layer)

    exported = torch.export.export(EachInputOnce(), distinct).run_decompositions({}).module()
    actual, expected = case.new_pools(), case.new_pools()
    for layer, _ in case.calls:
        program(case.inputs(expected, layer, row, True), inner_layer)
        exported(*dict.fromkeys(case.inputs(actual, layer, row, True)))
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_slice_of_an_offset_input_gets_the_right_rows(backend, dynamic):
    def layer(x, r):
        return norm(x, residual=r[:2])

    compiled = torch.compile(layer, fullgraph=True, dynamic=dynamic, backend=backend)
    x, actual, expected = gaussian(2, 16), gaussian(16, 16, seed=1), gaussian(16, 16, seed=1)
    for first in (2, 5, 0):
        rows = slice(first, first + 8)
        assert_same_bits(compiled(x, actual[rows]), layer(x, expected[rows]))
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("dynamic", [False, True])
def test_one_graph_writes_each_layer_of_a_pool_in_place(dynamic):
    k, v, slots = gaussian(5, 2, 32), gaussian(5, 2, 32, seed=1), torch.arange(5) * 7
    actual, expected = (torch.zeros(12, 3, 2, 16, 2, 32, dtype=torch.bfloat16) for _ in range(2))
    compiled = torch.compile(mortar.write_kv_cache, fullgraph=True, dynamic=dynamic)
    for layer in range(11, 0, -1):
        mortar.write_kv_cache(k, v, expected[layer, :, 0], expected[layer, :, 1], slots)
        with torch.compiler.set_stance("default" if layer == 11 else "fail_on_recompile"):
            compiled(k, v, actual[layer, :, 0], actual[layer, :, 1], slots)
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("starts", [(4, 2, 0, 5), (2, 4, 0, 5)])
def test_inputs_that_overlap_at_some_calls_see_each_others_writes(starts, caplog):
    def layer(x, residual, other):
        norm(x, residual=residual)
        return mortar.layer_norm(other, eps=1e-6)

    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    x, actual, expected = gaussian(4, 16), gaussian(10, 16, seed=1), gaussian(10, 16, seed=1)
    for start in starts:
        y = compiled(x, actual[:4], actual[start : start + 4])
        assert_same_bits(y, layer(x, expected[:4], expected[start : start + 4]))
        assert_same_bits(actual, expected)
    assert ("Pass the buffer once" in caplog.text) == (starts[0] == 2)


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_input_whose_old_value_is_needed_is_copied_from_where_it_lies(dynamic):
    def layer(x, residual):
        old = residual.clone()
        return mortar.layer_norm(norm(x, residual=residual), old[0], eps=1e-6)

    compiled = torch.compile(layer, fullgraph=True, dynamic=dynamic)
    x = gaussian(2, 16)
    # A copy that began where the first call's storage does would now begin outside any memory.
    far, near = torch.empty(1 << 24, 16, dtype=x.dtype)[-2:], gaussian(4, 16)[2:]
    for residual in (far.copy_(near), near):
        expected = residual.clone()
        assert_same_bits(compiled(x, residual), layer(x, expected))
        assert_same_bits(residual, expected)


def test_a_graph_that_names_an_offset_keeps_it():
    def layer(x, r):
        norm(x, residual=r.as_strided((2, 16), (16, 1), 48))

    x, actual, expected = gaussian(2, 16), gaussian(8, 16, seed=1), gaussian(8, 16, seed=1)
    compiled = torch.compile(layer, fullgraph=True)
    for first in (0, 2, 1):
        compiled(x, actual[first : first + 6])
        layer(x, expected[first : first + 6])
        assert_same_bits(actual, expected)


def test_an_exported_program_takes_other_strides():
    class Layer(torch.nn.Module):
        def forward(self, x, r):
            return norm(x, residual=r[1:3])

    x, actual, expected = gaussian(2, 16), gaussian(6, 48, seed=1), gaussian(6, 48, seed=1)
    exported = torch.export.export(Layer(), (x, gaussian(4, 16))).run_decompositions({}).module()
    assert_same_bits(exported(x, actual[2:, 16:32]), Layer()(x, expected[2:, 16:32]))
    assert_same_bits(actual, expected)


def test_export_refuses_two_retyped_views_of_one_buffer():
    class Layer(torch.nn.Module):
        def forward(self, k, pool, slots):
            k_cache, v_cache = (pool.view(torch.float8_e4m3fn)[half] for half in range(2))
            mortar.write_kv_cache(k, k, k_cache, v_cache, slots, k_scale=1.0, v_scale=1.0)

    pool = torch.zeros(2, 1, 16, 2, 32, dtype=torch.uint8)
    exported = torch.export.export(Layer(), (gaussian(3, 2, 32), pool, torch.arange(3)))
    with pytest.raises(mortar.Error, match="k_cache and v_cache lie in one buffer"):
        exported.run_decompositions({})
