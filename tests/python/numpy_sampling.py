"""docs/sampling.md in NumPy, with a sort and in f64: the reference, and a sound kernel to check."""

import numpy as np
import torch


def _array(value):
    if isinstance(value, torch.Tensor):
        return (value.double() if value.is_floating_point() else value).numpy()
    return np.asarray(value)


def _column(option):
    return _array(option).reshape(-1, 1)


def murmur(*words):
    def rotated(word, count):
        return word << np.uint32(count) | word >> np.uint32(32 - count)

    h = np.zeros(1, np.uint32)
    for word in words:
        k = np.atleast_1d(word).astype(np.uint32) * np.uint32(0xCC9E2D51)
        h = rotated(h ^ rotated(k, 15) * np.uint32(0x1B873593), 13) * 5 + np.uint32(0xE6546B64)
    h = h ^ np.uint32(4 * len(words))
    h = (h ^ h >> 16) * np.uint32(0x85EBCA6B)
    h = (h ^ h >> 13) * np.uint32(0xC2B2AE35)
    return h ^ h >> 16


def _counted(shape, ids, counts):
    padded = np.zeros((shape[0], shape[1] + 1))
    if ids is not None:
        np.add.at(padded, (np.arange(shape[0])[:, None], _array(ids)), 1)
    return padded[:, :-1] + (0 if counts is None else _array(counts))


def _from_the_best(x):
    best = x.max(1, keepdims=True)
    return np.where(x == best, 0, x - best)


@np.errstate(all="ignore")
def filtered(
    logits, *, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, mask=None, soft_cap=0.0, bias=None,
    prompt_ids=None, output_ids=None, prompt_counts=None, output_counts=None,
    repetition_penalty=1.0, frequency_penalty=0.0, presence_penalty=0.0,
):  # fmt: skip
    x, cap, temperature = _array(logits), _column(soft_cap), _column(temperature)
    tokens = np.arange(x.shape[1])
    x = np.where(cap > 0, cap * np.tanh(x / cap), x) + (0 if bias is None else _array(bias))
    has_nan = np.isnan(x).any(1)
    if mask is not None:
        words = np.pad(_array(mask), [(0, 0), (0, len(tokens) // 32 + 1)])
        x = np.where(words[:, tokens // 32] >> tokens % 32 & 1, x, -np.inf)
    n, rho = _counted(x.shape, output_ids, output_counts), _column(repetition_penalty)
    is_seen = n + _counted(x.shape, prompt_ids, prompt_counts) > 0
    x = np.where(is_seen, np.where(x > 0, x / rho, x * rho), x)
    x = x - _column(frequency_penalty) * n - _column(presence_penalty) * (n > 0)
    x = x / np.where(temperature == 0, 1, temperature)

    order = np.argsort(-x, axis=1, kind="stable")
    distances = np.take_along_axis(_from_the_best(x), order, 1)
    k = np.where(temperature == 0, 1, _column(top_k))
    kept = (distances > -np.inf) & (distances >= np.log(_column(min_p))) & ((tokens < k) | (k == 0))
    masses, share = np.exp(distances) * kept, _column(top_p)
    kept &= (masses.cumsum(1) - masses < share * masses.sum(1, keepdims=True)) | (share == 1)
    np.put_along_axis(survives := np.empty_like(kept), order, kept, 1)
    is_void = has_nan | (x == -np.inf).all(1)
    return np.where(is_void[:, None], np.nan, np.where(survives, x, -np.inf))


@np.errstate(all="ignore")
def sample(logits, *, seeds=0, positions=0, **options):
    x, seeds = filtered(logits, **options), _column(seeds).astype(np.int64)
    u = (murmur(seeds, seeds >> 32, _column(positions), np.arange(x.shape[1])) + 0.5) / 2**32
    winners = (_from_the_best(x) - np.log(-np.log1p(-u))).argmax(1)
    return np.where(np.isnan(x[:, 0]), -1, winners)


@np.errstate(all="ignore")
def log_softmax(logits, **options):
    distances = _from_the_best(filtered(logits, **options))
    return distances - np.log(np.exp(distances).sum(1, keepdims=True))


@np.errstate(all="ignore")
def logprobs(logits, ids=None, *, top=0, temperature=1.0, soft_cap=0.0):
    values = log_softmax(logits, temperature=temperature, soft_cap=soft_cap)
    x, cap, is_void = _array(logits), _column(soft_cap), np.isnan(values[:, :1])
    x = np.where(cap > 0, cap * np.tanh(x / cap), x)
    best = np.argsort(-x, axis=1, kind="stable")[:, :top]
    total = filtered(logits, temperature=temperature, soft_cap=soft_cap).max(1) - values.max(1)
    listed = np.where(is_void, -1, best), np.take_along_axis(values, best, 1), total
    if ids is None:
        return None, None, *listed
    ids = _column(ids)
    ranks = (x >= np.take_along_axis(x, ids, 1)).sum(1, keepdims=True)
    chosen = np.where(ids < 0, np.nan, np.take_along_axis(values, ids, 1))
    return chosen[:, 0], np.where(is_void | (ids < 0), -1, ranks)[:, 0], *listed


def _as_kernel(function):
    def tensor(result):
        if result is None:
            return None
        return torch.from_numpy(result.astype("f4") if result.dtype == "f8" else result.copy())

    def kernel(*arguments, out=None, **options):
        if out is not None:
            raise NotImplementedError
        results = function(*arguments, **options)
        return tuple(map(tensor, results)) if isinstance(results, tuple) else tensor(results)

    return kernel


KERNELS = {
    "sample": _as_kernel(sample),
    "filter_logits": _as_kernel(filtered),
    "logprobs": _as_kernel(logprobs),
    "softmax": _as_kernel(lambda logits, **options: np.exp(log_softmax(logits, **options))),
    "log_softmax": _as_kernel(log_softmax),
}
