"""Runs a Transformers model's norms, rotations and gated activations on mortar's kernels.

`families` says what each model family computes, and `rules` which lines of its methods stand for
an operator. `rewriting` applies those rules to the installed source, so that the lines call
`operators`. `classes` puts the result in a subclass, and `install` gives that to single modules.

`source` proves that source is what runs, `digests` lists the functions that an operator may stand
in for, and `guard` recognises those and notices their replacement. `inputs` says which tensors fit.
"""

from mortar.patching.install import patch, unpatch
from mortar.patching.report import Left, PatchReport, Replaced

__all__ = ["Left", "PatchReport", "Replaced", "patch", "unpatch"]
