"""mortar diverge, on tiny models with planted faults."""

import copy
import io
import json
import math
import shutil

import pytest
import torch
from rich.console import Console
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import mortar
from mortar import Rounding
from mortar.cli import main
from mortar.diverge.comparison import compare
from mortar.diverge.display import show
from mortar.diverge.measures import measure
from mortar.diverge.prompts import read_prompts
from mortar.diverge.tokens import score
from tiny_models import VOCABULARY, LetterTokenizer, patched_copy, tiny_model

PROMPTS = ["a short one", "[bold]a longer prompt[/bold]", "x"]


def run(baseline, candidate, **options):
    return compare(baseline, candidate, LetterTokenizer(), PROMPTS, steps=8, **options)


def shown(result):
    text = io.StringIO()
    show(result, Console(file=text, width=100))
    return text.getvalue()


def negate_an_mlp(model):
    model.model.layers[1].mlp.down_proj.weight.data.neg_()


def give_up(model):
    raise NotImplementedError("no kernel\nyet")


def break_the_forward(model):
    model.model.norm.forward = give_up


def change_a_class(model):
    type(model.model.norm).forward = lambda _, x: x


def test_a_model_agrees_with_itself():
    model, counts = tiny_model("llama", torch.bfloat16), []
    result = run(model, copy.deepcopy(model), batch_size=2, advance=counts.append)
    assert result.passed
    assert result.differences == ()
    assert sum(counts) == 24
    assert "Every output has the same bits" in shown(result)
    assert "PASSED: all 24 tokens agree" in shown(result)
    assert "[bold]a longer prompt[/bold]" in shown(result)


def test_first_differing_step_is_where_free_generation_parts():
    baseline, tokenizer = tiny_model("llama"), LetterTokenizer()
    candidate = copy.deepcopy(baseline)
    candidate.model.layers[1].mlp.down_proj.weight.data *= 0.7
    result = run(baseline, candidate)
    assert not result.passed
    assert any(prompt.first_differing_step for prompt in result.prompts)
    for prompt in result.prompts:
        ids = torch.tensor([tokenizer.encode(prompt.prompt)])
        options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 8, "do_sample": False}
        own, other = (model.generate(ids, **options)[0, -8:] for model in (baseline, candidate))
        assert prompt.continuation == tokenizer.decode(own.tolist())
        parted = (own != other).nonzero().flatten().tolist()
        assert prompt.first_differing_step == (parted[0] if parted else None)
    assert [found.module for found in result.differences] == ["model.layers.1.mlp.down_proj"]
    assert "FAULT" in shown(result)
    forgiving = run(baseline, candidate, near_tie=100.0, max_error=0.5, max_kl=10.0)
    assert forgiving.passed
    assert "all near-ties" in shown(forgiving)


def test_rank_and_margin():
    logits = torch.tensor([[1.0, 5, 3], [1, 5, 3], [4, 4, 0], [4, 4, 0], [9, math.nan, 0]])
    step = score(torch.eye(3)[[1, 0, 0, 1, 0]], logits)
    assert step.rank.tolist() == [1, 3, 1, 2, 2]
    assert step.margin.tolist() == [0, 4, 0, 0, math.inf]


def test_log_probabilities():
    expected = torch.tensor([[0.75, 0.25, 0]] * 4).log()
    step = score(expected, torch.tensor([[3, 1, 0], [2, 1, 1], [0, 1, 1], [1, math.nan, 1]]).log())
    assert step.log_prob.tolist() == pytest.approx([math.log(0.75)] * 4)
    differences, kl = [0, math.log(2 / 3), -math.inf, -math.inf], 0.75 * math.log(1.5)
    assert step.log_prob_difference.tolist() == pytest.approx(differences, abs=1e-6)
    assert step.kl.tolist() == pytest.approx([0, kl, math.inf, math.inf], abs=1e-6)


def test_relative_error_is_the_worst_rows():
    expected = torch.tensor([[300.0, 400], [3, 4]])
    assert measure(expected, expected + torch.tensor([0, 0.5])).error == pytest.approx(0.1)


def test_choices_are_faults_only_if_many_are_new():
    experts = torch.arange(40).view(10, 4)
    assert not measure(experts, experts.flip(-1)).is_fault(0)
    assert not measure(experts, experts.where(experts != 7, 99)).is_fault(0)
    assert measure(experts, experts + 1).is_fault(1)
    assert measure(experts > 7, experts > 8).is_fault(1)


def test_units_and_share():
    def share_and_units():
        gap = measure(expected, actual)
        return gap.share, gap.units

    expected = torch.tensor([1.0, 1.0, -1.5, 2.0, 0.0, math.nan, -math.inf, 1.0]).bfloat16()
    actual = expected.clone()
    assert share_and_units() == (0, 0)
    actual[4] = 1e-3  # Under one unit at the row's size, 1.08.
    assert share_and_units() == (1 / 8, 1)
    actual[3] += 3 * 2**-6
    assert share_and_units() == (2 / 8, 3)
    actual[0] = math.nan
    assert share_and_units() == (3 / 8, math.inf)


@pytest.mark.parametrize(
    ("family", "part", "rounding", "operator"),
    [
        ("llama", "input_layernorm", Rounding.STAGED, "rms_norm"),
        ("llama", "post_attention_layernorm", Rounding.STAGED, "rms_norm"),
        ("llama", "self_attn", Rounding.STAGED, "apply_rope"),
        ("llama", "mlp", Rounding.ONCE, "gated_activation"),
        ("qwen3", "self_attn", Rounding.STAGED, "qk_norm_rope"),
        ("qwen3", "self_attn.k_norm", Rounding.STAGED, "rms_norm"),
    ],
)
def test_a_planted_rounding_is_traced(family, part, rounding, operator):
    baseline = tiny_model(family, torch.bfloat16)
    candidate = patched_copy(baseline)
    module = f"model.layers.1.{part}"
    mortar.patch(candidate.get_submodule(module), rounding=rounding)
    result = run(baseline, candidate)
    (found,) = (found for found in result.differences if not found.noise)
    assert (found.layer, found.module, found.operator) == (1, module, operator)
    assert found.share > 0.1
    assert 1 <= found.units <= 2
    assert f"layer 1, {operator} ({module})" in shown(result)


def test_two_roundings_differ_only_at_their_flag():
    model = tiny_model("llama", torch.bfloat16)
    unrounded = Rounding.EAGER & ~Rounding.RESIDUAL
    result = run(patched_copy(model), patched_copy(model, rounding=unrounded))
    names = [f"model.layers.{layer}.post_attention_layernorm" for layer in (0, 1)]
    assert [found.module for found in result.differences] == names


def test_a_nan_fails_and_is_traced_in_an_unknown_family():
    baseline = tiny_model("gpt_neox")
    candidate = copy.deepcopy(baseline)
    candidate.gpt_neox.layers[1].input_layernorm.weight.data[0] = math.nan
    result = run(baseline, candidate)
    assert not result.passed
    assert (result.first_difference.layer, result.first_difference.operator) == (1, "layer_norm")
    assert json.loads(result.to_json())["differences"][0]["units"] is None
    assert "FAILED" in shown(result)


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([], {}, "at least one"),
        ("text", {}, "expected a list"),
        (["a", ""], {}, "prompt 2 has no tokens"),
        (["a" * 100], {}, "passes the model's 128 positions"),
        (["a"], {"steps": 0}, "steps is 0"),
        (["a"], {"max_kl": -1}, "max_kl is -1"),
        (["a"], {"near_tie": math.nan}, "near_tie is nan"),
    ],
)
def test_bad_arguments_are_named(prompts, options, message):
    model = tiny_model("llama")
    with pytest.raises(mortar.Error, match=message):
        compare(model, model, LetterTokenizer(), prompts, **options)


@pytest.mark.parametrize(
    "saved",
    [
        b"caf\xc3\xa9 au lait\nb\n",
        b"\xef\xbb\xbfcaf\xc3\xa9 au lait\r\n\r\n b \r\n\r\n",
        b"caf\xc3\xa9 au lait\rb",
    ],
)
def test_prompt_files_as_editors_save_them(tmp_path, saved):
    (tmp_path / "prompts.txt").write_bytes(saved)
    assert read_prompts(tmp_path / "prompts.txt") == ["café au lait", "b"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("text", ["café", "don’t"])
def test_other_encodings_are_named(tmp_path, encoding, text):
    (tmp_path / "prompts.txt").write_text(text, encoding=encoding)
    with pytest.raises(mortar.Error, match="save it as UTF-8"):
        read_prompts(tmp_path / "prompts.txt")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Saved models: one that mortar knows and one that it does not."""
    folder = tmp_path_factory.mktemp("diverge")
    letters = {chr(32 + token): token for token in range(VOCABULARY)}
    tokenizer = Tokenizer(models.WordLevel(letters, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.FixedLength(1)
    for family in ("llama", "granite"):
        tiny_model(family, torch.bfloat16).save_pretrained(folder / family)
        PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder / family)
    for name in ("truncated", "incomplete", "misshapen", "unparsable", "nan"):
        shutil.copytree(folder / "llama", folder / name)
    file = "model.safetensors"
    (folder / "truncated" / file).write_bytes((folder / "llama" / file).read_bytes()[:-1000])
    weights = load_file(folder / "llama" / file)
    norm = weights.pop("model.norm.weight")
    save_file(weights, folder / "incomplete" / file)
    save_file(weights | {"model.norm.weight": norm[1:]}, folder / "misshapen" / file)
    save_file(weights | {"model.norm.weight": norm * math.nan}, folder / "nan" / file)
    (folder / "unparsable" / "tokenizer.json").write_text("{}")
    (folder / "prompts.txt").write_text("café\nsecond\n", encoding="utf-8")
    (folder / "blank.txt").write_text("\n \n")
    return folder


@pytest.fixture
def diverge(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    return lambda line: (main(["diverge", *line.split(), "--steps", "4"]), capsys.readouterr())


def test_command_passes_a_patched_model(diverge):
    status, printed = diverge("llama --dtype float32")
    assert status == 0
    assert "PASSED: all 24 tokens agree" in printed.out


def test_command_prints_any_prompt_in_an_ascii_locale(diverge, monkeypatch):
    ascii_output = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr("sys.stdout", ascii_output)
    assert diverge("llama --dtype float32 --prompts prompts.txt")[0] == 0
    assert rb"'caf\xe9'" in ascii_output.buffer.getvalue()


def test_command_compares_two_roundings_as_json(diverge):
    _, printed = diverge("llama --baseline eager --candidate staged+norm@cpu --json")
    result = json.loads(printed.out)
    assert (result["format_version"], result["candidate"]) == (1, "staged+norm@cpu")
    assert {found["operator"] for found in result["differences"]} == {"apply_rope"}
    assert result["prompts"][0]["steps"][0]["log_prob_difference"] != 0
    assert [len(prompt["steps"]) for prompt in result["prompts"]] == [4] * 6


def test_strict_fails_a_rounding_that_the_tokens_pass(diverge):
    status, printed = diverge("llama --candidate once")
    assert status == 0
    assert "which --strict would fail" in printed.out
    status, printed = diverge("llama --candidate once --strict")
    assert status == 1
    assert "FAILED: an operator differs beyond noise" in printed.out
    assert diverge("llama --strict")[0] == 0


def test_command_fails_a_users_faulty_change(diverge):
    status, printed = diverge("llama --prompts prompts.txt --candidate test_diverge:negate_an_mlp")
    assert status == 1
    assert "'second'" in printed.out
    assert "Those of the baseline's tokens differ by" in printed.out
    assert "layer 1, Linear (model.layers.1.mlp.down_proj)" in printed.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("./absent", "cannot load the model ./absent: no such folder"),
        (".", "cannot load the model ."),
        ("llama --prompts absent.txt", "cannot read absent.txt: No such file"),
        ("llama --prompts blank.txt", "blank.txt has no prompts"),
        ("llama --candidate stagd", "'stagd' is no way to run a model"),
        ("llama --candidate patched@abacus", "cannot use the device 'abacus'"),
        ("llama --candidate unpatched@meta", "cannot use the device 'meta'"),
        ("llama --candidate absent:change", "cannot import absent"),
        ("llama --candidate math:pi", "math:pi is a float"),
        ("granite", "knows nothing in a GraniteForCausalLM"),
        ("truncated", "cannot load the model truncated: "),
        ("incomplete", "missing or have the wrong shape, such as model.norm.weight"),
        ("misshapen", "missing or have the wrong shape, such as model.norm.weight"),
        ("unparsable", "cannot load the model unparsable: "),
        ("nan", "the baseline's logits hold a NaN"),
        (
            "llama --candidate test_diverge:give_up",
            "give_up failed: NotImplementedError: no kernel",
        ),
        ("llama --candidate test_diverge:break_the_forward", "cannot run the candidate: NotImpl"),
        ("llama --candidate test_diverge:change_a_class", "which both runs share"),
        ("llama --candidate copy:deepcopy", "returned another model"),
    ],
)
def test_a_mistake_gets_one_line(diverge, line, message, monkeypatch, recwarn):
    monkeypatch.setattr(LlamaRMSNorm, "forward", LlamaRMSNorm.forward)  # One case changes it.
    status, printed = diverge(line)
    assert (status, printed.out) == (2, "")
    assert message in printed.err
    assert printed.err.count("\n") == 1
    assert not [each for each in recwarn if "mortar" in str(each.message)]
