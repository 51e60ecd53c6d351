"""The project's speed targets, and whether a report meets them."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from mortar.bench import names
from mortar.bench.report import Cell, Report, place
from mortar.bench.settings import ROWS_OF_LOGITS, TOKENS

NEAR_FLOOR = (
    *("rms_norm", "add_rms_norm", "layer_norm", "qk_norm", "rope", "swiglu", "swiglu_wide"),
    *("kv_write", "kv_write_hnd", "qk_chain"),
)
THREEFOLD = ("geglu_tanh", "geglu_erf", "fp8", "mla", "indexer")
CORE = (*NEAR_FLOOR, *THREEFOLD, "layer_norm_narrow")
BLOCK_FORMATS = ("mxfp8", "mxfp4", "nvfp4")
FUSED_CHAINS = ("qk_chain", "mla", "indexer")
# Over the fastest peer. Another operator on logits may instead be near the floor.
SAMPLING = {
    **dict.fromkeys(("sample", "sample_top_p", "sample_top_p_flat"), 20.0),
    **{"sample_greedy": 4.0, "logsumexp": 2.5, "logprobs": 4.0},
}
OTHER_SAMPLING = ("sample_top_k", "sample_penalties", "filter_logits", "softmax", "log_softmax")
ROUTING = ("moe_route", "moe_route_groups")
MOVING_ROWS = ("moe_permute", "moe_permute_fp8", "moe_combine")
TOP_K = ("top_k", "top_k_tied")
CALL_BUDGETS = {"rms_norm": 3.0, "qk_chain": 8.0}
# Microseconds that InfiniOps publishes for eager calls on an Ascend 910B4.
_INFINIOPS = {
    ("qk_norm", 64): 31.4,
    ("rope", 64): 44.7,
    ("swiglu", 64): 26.1,
    ("kv_write", 8192): 153.0,
    ("kv_write_hnd", 8192): 1052.0,
}
_MISSES_SHOWN = 5
_LARGE = TOKENS[-1:]
# Outgrows the L2 of an H100 twice over.
_PAST_L2_BYTES = 100 * 2**20


@dataclass(frozen=True)
class Outcome:
    target: str
    met: bool | None
    """None if it turns on cells that other programs disturbed."""
    measured: str


Ratio = Callable[[Cell], float | None]


def _outcome(target: str, holds: bool, measured: str, unreliable: int) -> Outcome:
    """`holds` and `measured` are of the reliable cells alone."""
    if not unreliable:
        return Outcome(target, holds, measured)
    parts = [measured, f"{unreliable} unreliable and not counted"]
    return Outcome(target, None if holds else False, "; ".join(filter(None, parts)))


def _ratios(
    report: Report, cells: Iterable[Cell], ratio: Ratio
) -> tuple[list[tuple[float, Cell]], int]:
    """The reliable cells' ratios, and how many other cells have one."""
    ratios = [(value, cell) for cell in cells if (value := ratio(cell)) is not None]
    races = (1, 10) if ratio is growth else (1,)
    kept = [pair for pair in ratios if all(report.is_reliable(pair[1], each) for each in races)]
    return kept, len(ratios) - len(kept)


def _among(report: Report, workloads: Iterable[str], tokens: Iterable[int] = TOKENS) -> list[Cell]:
    return [cell for cell in report.cells if cell.workload in workloads and cell.tokens in tokens]


def _each(
    report: Report,
    target: str,
    cells: Iterable[Cell],
    ratio: Ratio,
    least: float = 0,
    most: float = float("inf"),
) -> Iterator[Outcome]:
    """A bound on every cell. Nothing, if no cell has the times that it needs."""
    ratios, unreliable = _ratios(report, cells, ratio)
    ratios.sort(key=lambda pair: pair[0], reverse=not least)
    missed = [pair for pair in ratios if not least <= pair[0] <= most]
    worst = missed[:_MISSES_SHOWN] or ratios[:1]
    shown = ", ".join(f"{place(cell.workload, cell.tokens)}: {value:.2f}" for value, cell in worst)
    measured = f"{len(ratios) - len(missed)} of {len(ratios)} cells; worst {shown}" * bool(ratios)
    if ratios or unreliable:
        yield _outcome(target, not missed, measured, unreliable)


def _against_peers(report: Report, league: names.League) -> Iterator[Outcome]:
    def speed_up(cell: Cell) -> float | None:
        return cell.speed_up(league)

    def over_generated(cell: Cell) -> float | None:
        return cell.ratio("generated_cpp" if league is names.CPP else "generated", league.ours[0])

    language = league.language
    for tokens in TOKENS:
        target = f"{language}: geometric mean of 2x the fastest peer, {tokens}-token calls"
        ratios, unreliable = _ratios(report, _among(report, CORE, [tokens]), speed_up)
        if ratios:
            mean = statistics.geometric_mean(value for value, _ in ratios)
            measured = f"{mean:.2f} over {len(ratios)} of {len(CORE)} workloads"
            # The cells left out could move a mean either way.
            yield _outcome(target, mean >= 2 or unreliable > 0, measured, unreliable)
        elif unreliable:
            yield _outcome(target, True, "", unreliable)
    yield from _each(
        report, f"{language}: no cell behind a peer", _among(report, CORE), speed_up, least=1
    )
    target = f"{language}: 3x the peer on GeGLU, FP8, MLA and the indexer"
    yield from _each(report, target, _among(report, THREEFOLD, TOKENS[1:]), speed_up, least=3)
    target = f"{language}: 3x the generated code on block formats"
    yield from _each(
        report, target, _among(report, BLOCK_FORMATS, TOKENS[1:]), over_generated, least=3
    )


def _far_from_floor(cells: list[Cell], league: names.League) -> list[Cell]:
    return [cell for cell in cells if (cell.ratio(league.ours[0], names.FLOOR) or math.inf) > 1.15]


def _sampling(report: Report, league: names.League) -> Iterator[Outcome]:
    def speed_up(cell: Cell) -> float | None:
        # A call from Python is long here, so the peers of both languages count.
        return cell.ratio(cell.fastest(tuple(names.PEERS)), league.ours[0])

    for least in sorted(set(SAMPLING.values())):
        workloads = [name for name in SAMPLING if SAMPLING[name] == least]
        target = f"{league.language}: {least:g}x the fastest peer on {', '.join(workloads)}"
        yield from _each(report, target, _among(report, workloads, ROWS_OF_LOGITS), speed_up, least)
    target = f"{league.language}: 2x the peer on other logits, where over 1.15x of the floor"
    cells = _far_from_floor(_among(report, OTHER_SAMPLING, ROWS_OF_LOGITS), league)
    yield from _each(report, target, cells, speed_up, least=2)


def _experts(report: Report, league: names.League) -> Iterator[Outcome]:
    def speed_up(cell: Cell) -> float | None:
        # No peer from C++ sorts, so C++ meets Python's too.
        peers = tuple(names.PEERS) if league is names.CPP else league.peers
        return cell.ratio(cell.fastest(peers), league.ours[0])

    others = _far_from_floor(_among(report, ("moe_sort", *MOVING_ROWS)), league)
    for work, cells, least in (
        ("routing", _among(report, ROUTING), 4),
        ("top-k", _among(report, TOP_K, ROWS_OF_LOGITS), 10),
        ("other work for experts, where over 1.15x of the floor", others, 2),
    ):
        target = f"{league.language}: {least}x the fastest peer on {work}"
        yield from _each(report, target, cells, speed_up, least)


def growth(cell: Cell) -> float | None:
    """Time a token at ten times the tokens, over time a token here.

    Where the floor itself slows, because the case outgrows a cache, that much is allowed for.
    """
    slowing = {
        name: timing.microseconds / (10 * cell.times[name].microseconds)
        for name, timing in cell.tenfold.items()
        if name in cell.times
    }
    if cell.innermost not in slowing:
        return None
    return slowing[cell.innermost] / max(1, slowing.get(names.FLOOR, 1))


def _on_cpu(report: Report) -> Iterator[Outcome]:
    for league in names.LEAGUES:
        yield from _against_peers(report, league)
        yield from _sampling(report, league)
        yield from _experts(report, league)
    cells = _among(report, ["sample_top_p_flat"], ROWS_OF_LOGITS)
    peaked = {c.tokens: c for c in _among(report, ["sample_top_p"], ROWS_OF_LOGITS)}

    def over_peaked(cell: Cell) -> float | None:
        usual = peaked[cell.tokens].time(cell.innermost) if cell.tokens in peaked else None
        return usual and (cell.time(cell.innermost) or math.inf) / usual

    yield from _each(report, "Top-p on flat rows within 3x of peaked", cells, over_peaked, most=3)
    cells = _among(report, NEAR_FLOOR, _LARGE)
    yield from _each(
        report, "Within 1.2x of the floor on large inputs", cells, Cell.over_floor, most=1.2
    )
    target = "Permuting and combining within 1.15x of the floor on large inputs"
    yield from _each(
        report, target, _among(report, MOVING_ROWS, _LARGE), Cell.over_floor, most=1.15
    )
    for workload, budget in CALL_BUDGETS.items():
        yield from _each(
            report,
            f"A one-token call from Python within {budget:.0f}x of x.neg()",
            _among(report, [workload], [1]),
            lambda cell: cell.ratio("python", names.NEG),
            most=budget,
        )
    target = "Time a token grows at most 1.25x at ten times the tokens"
    yield from _each(report, target, report.cells, growth, most=1.25)


def _on_gpu(report: Report) -> Iterator[Outcome]:
    def speed_up(cell: Cell) -> float | None:
        return cell.ratio(cell.fastest(("compile", "flashinfer")), "python")

    def of_infiniops(cell: Cell) -> float | None:
        published, ours = _INFINIOPS.get((cell.workload, cell.tokens)), cell.time(names.UNCAPTURED)
        return ours / published if ours and published else None

    yield from _each(
        report,
        "90% of a device copy's speed, well past the L2",
        [cell for cell in _among(report, CORE) if cell.bytes >= _PAST_L2_BYTES],
        lambda cell: cell.ratio(names.FLOOR, "python"),
        least=0.9,
    )
    small = [cell for cell in report.cells if cell.tokens <= TOKENS[1]]
    yield from _each(
        report, "Never behind torch.compile or FlashInfer to 64", small, speed_up, least=1
    )
    chains = [cell for cell in small if cell.workload in FUSED_CHAINS]
    yield from _each(report, "Fused chains 2x their best chain to 64", chains, speed_up, least=2)
    target = "Calls outside a graph in half of InfiniOps' time on an Ascend 910B4"
    yield from _each(report, target, report.cells, of_infiniops, most=0.5)


def evaluate(report: Report) -> list[Outcome]:
    """The targets for which the report has measurements."""
    outcomes: list[Outcome] = []
    if report.standard:
        outcomes += _on_cpu(report) if report.device == "cpu" else _on_gpu(report)
    bounded = [variation for variation in report.sweep if variation.limit is not None]
    reliable = [variation for variation in bounded if report.is_reliable(variation)]
    cliffs, measured = sum(variation.is_cliff for variation in reliable), ""
    if reliable:
        worst = max(reliable, key=lambda variation: variation.ratio / (variation.limit or 1))
        measured = (
            f"{len(reliable) - cliffs} of {len(reliable)} cases with seed {report.seed}; worst "
            f"{place(worst.workload, worst.tokens)}, {worst.change}: {worst.ratio:.2f}"
        )
    if bounded:
        target = "No cliff over 1.5x its neighbour a byte, or 2.2x for AVX2"
        outcomes.append(_outcome(target, not cliffs, measured, len(bounded) - len(reliable)))
    return outcomes
