"""The contenders' names and labels, and who meets whom."""

from dataclasses import dataclass

FLOOR = "floor"
NEG = "neg"
"""`x.neg()` on 8 elements: the unit of the budgets for a call from Python."""
UNCAPTURED = "uncaptured"
"""On a GPU, mortar's calls from Python outside a graph."""

MORTAR = {
    "cpp": "mortar C++",
    "python": "mortar Python",
    "graph": "mortar in graph",
}
PEERS = {
    "generated_cpp": "generated kernels",
    "onednn": "oneDNN",
    "llama_cpp": "llama.cpp",
    "eager": "eager PyTorch",
    "compile": "torch.compile",
    "generated": "generated code",
    "onnxruntime": "ONNX Runtime",
    "vllm": "vLLM",
    "flashinfer": "FlashInfer",
}
# "c" is not timed, but saved reports may hold it.
LABELS = {FLOOR: "copy floor", "c": "mortar C", UNCAPTURED: "mortar, no graph"} | MORTAR | PEERS


@dataclass(frozen=True)
class League:
    """Contenders that are called from one language. The first of `ours` meets the peers."""

    language: str
    ours: tuple[str, ...]
    peers: tuple[str, ...]


CPP = League("C++", ("cpp", "c"), ("generated_cpp", "onednn", "llama_cpp"))
PYTHON = League(
    "Python",
    ("python", "graph", UNCAPTURED),
    ("eager", "compile", "generated", "onnxruntime", "vllm", "flashinfer"),
)
LEAGUES = (CPP, PYTHON)
