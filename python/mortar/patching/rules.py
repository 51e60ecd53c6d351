"""The lines of a Transformers method that stand for one of mortar's operators."""

from typing import NamedTuple


class Rule(NamedTuple):
    """Replaces an expression, or a run of statements, with a call to `mortar`, an `Operators`.

    A name in capitals matches any expression. Everything else must match exactly.
    """

    operator: str
    pattern: str
    replacement: str


GATES = (
    Rule("gated_activation", "self.act_fn(GATE) * UP", "mortar.gate(self.act_fn, GATE, UP)"),
    Rule(
        "gated_activation",
        "UP * self.activation_fn(GATE)",
        "mortar.gate(self.activation_fn, GATE, UP)",
    ),
)

RESIDUALS = tuple(
    Rule(
        "residual add + rms_norm",
        "hidden_states = residual + BRANCH; residual = hidden_states;"
        f"hidden_states = self.{norm}(hidden_states)",
        f"hidden_states, residual = mortar.add_norm(self.{norm}, BRANCH, residual)",
    )
    for norm in ("post_attention_layernorm", "pre_feedforward_layernorm")
)

# The functions whose calls the rules below replace.
ROTATION_FUNCTIONS = ("apply_rotary_pos_emb", "apply_rotary_pos_emb_interleave")

ROTATIONS = (
    Rule(
        "apply_rope",
        "apply_rotary_pos_emb(Q, K, COS, SIN)",
        "mortar.rotate(apply_rotary_pos_emb, Q, K, COS, SIN)",
    ),
    Rule(
        "apply_rope",
        "apply_rotary_pos_emb(Q, K, COS, SIN, unsqueeze_dim=2)",
        "mortar.rotate(apply_rotary_pos_emb, Q, K, COS, SIN, heads_axis=2)",
    ),
    Rule(
        "apply_rope",
        "apply_rotary_pos_emb_interleave(Q, K, COS, SIN)",
        "mortar.rotate(apply_rotary_pos_emb_interleave, Q, K, COS, SIN, deinterleave=True)",
    ),
)

_ROTATE = "cos, sin = TABLES; Q, K = apply_rotary_pos_emb(Q, K, cos, sin)"
_NORM_ROTATE = "cos, sin = TABLES; Q, K = mortar.norm_rotate(self, apply_rotary_pos_emb,"
# These two move ahead of the norms, so they are spelled out: other code might read a norm's result.
_K = "self.k_proj(hidden_states).view(hidden_shape)"
_V = "value_states = self.v_proj(hidden_states).view(hidden_shape).transpose(1, 2)"

# The norms come before the heads are moved to axis 1 in Qwen3, and after it in Gemma 3.
HEAD_NORMS = (
    Rule(
        "qk_norm_rope",
        f"Q = self.q_norm(RAW_Q).transpose(1, 2); K = self.k_norm({_K}).transpose(1, 2);"
        f"{_V}; {_ROTATE}",
        f"Q = RAW_Q; K = {_K}; {_V}; {_NORM_ROTATE} Q, K, cos, sin, heads_axis=2)",
    ),
    Rule(
        "qk_norm_rope",
        f"Q = self.q_norm(Q); K = self.k_norm(K); {_ROTATE}",
        f"{_NORM_ROTATE} Q, K, cos, sin, heads_axis=1)",
    ),
)

# A fusion comes before the rule for its part.
RULES = HEAD_NORMS + ROTATIONS + RESIDUALS + GATES
