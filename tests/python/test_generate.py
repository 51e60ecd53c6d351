"""mortar.Sampler in Transformers' generate and generate_batch, on models with random weights."""

import pytest
import torch
import transformers
from transformers import ContinuousBatchingConfig, GenerationConfig

import mortar
from tiny_models import kernel_calls, randomise, some_tokens, tiny_model

PROMPTS = [[5, 9, 33, 7, 21, 4], [8, 2], [40, 41, 42, 40]]
SEEDS = [3, 2**63 + 1, -5]
STEPS = 12


@pytest.fixture(scope="module")
def model():
    return tiny_model("llama")


def padded(prompts, extra=0):
    length = max(map(len, prompts)) + extra
    ids = torch.tensor([[0] * (length - len(prompt)) + prompt for prompt in prompts])
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def generate(model, prompts=PROMPTS, seed=1, extra=0, **options):
    options = {"do_sample": True, "max_new_tokens": STEPS} | options
    return model.generate(**padded(prompts, extra), **options, custom_generate=mortar.Sampler(seed))


def new_tokens(*arguments, **options):
    return generate(*arguments, **options)[:, -STEPS:].tolist()


class Forced(transformers.LogitsProcessorList):
    """Runs Transformers' processors, keeps their scores, and then allows only the given tokens."""

    def __init__(self, processors, sequences):
        super().__init__(processors)
        self.sequences, self.scores = sequences, []

    def __call__(self, ids, scores):
        self.scores.append(super().__call__(ids, scores))
        following = self.sequences[:, ids.shape[1], None]
        return torch.full_like(scores, -torch.inf).scatter(1, following, 0)


def favour_even(_, scores):
    return scores + (torch.arange(scores.shape[1]) % 2 == 0)


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({"top_k": 0}, 0),
        ({"temperature": 0.7, "top_k": 20, "top_p": 0.8, "repetition_penalty": 1.5}, 0),
        (
            {"min_p": 0.2, "min_new_tokens": 5, "repetition_penalty": 0.7, "eos_token_id": [31, 3]},
            0,
        ),
        ({"top_p": 0.6, "min_p": 0.3}, 1),
        ({"top_p": 0.9, "typical_p": 0.5, "renormalize_logits": True}, 1),
        ({"top_p": 0.0}, 1),
        ({"repetition_penalty": 1.5, "no_repeat_ngram_size": 1, "bad_words_ids": [[7]]}, 0),
        ({"logits_processor": [favour_even], "temperature": 2.0, "top_h": 0.8}, 0),
        ({"logits_processor": [transformers.TopPLogitsWarper(0.1, min_tokens_to_keep=9)]}, 0),
    ],
    ids=str,
)
def test_scores_are_transformers_and_tokens_are_drawn_from_them(model, options, calls):
    output = generate(
        model, seed=SEEDS, return_dict_in_generate=True, output_scores=True, **options
    )
    forced = []

    def own_loop(model, ids, logits_processor, **others):
        forced.append(Forced(logits_processor, output.sequences))
        return model._sample(ids, forced[0], **others)

    model.generate(
        **padded(PROMPTS), do_sample=True, max_new_tokens=STEPS, custom_generate=own_loop, **options
    )
    assert {type(each) for each in output.scores} == {torch.Tensor}
    torch.testing.assert_close(list(output.scores), forced[0].scores)
    for row, (prompt, seed) in enumerate(zip(PROMPTS, SEEDS, strict=True)):
        scores = torch.stack(output.scores)[:, row]
        positions = len(prompt) - 1 + torch.arange(len(scores))
        tokens = output.sequences[row, -len(scores) :].tolist()
        end = next(
            (i + 1 for i, t in enumerate(tokens) if t in options.get("eos_token_id", ())), None
        )
        assert mortar.sample(scores, seeds=seed, positions=positions).tolist()[:end] == tokens[:end]

    assert torch.equal(generate(model, seed=SEEDS, **options), output.sequences)
    made = kernel_calls(lambda: generate(model, **options | {"max_new_tokens": 6}))
    assert (made["sample"], made.get("filter_logits", 0)) == (6, 6 * calls)


@pytest.mark.parametrize(
    "options",
    [{}, {"repetition_penalty": 2.0}, {"eos_token_id": list(range(1, 30)), "min_new_tokens": 2}],
    ids=str,
)
def test_greedy_search_is_transformers(model, options):
    options |= {"do_sample": False, "max_new_tokens": STEPS, "return_dict_in_generate": True}
    options |= {"output_logits": True, "output_scores": True, "output_hidden_states": True}
    ours, own = generate(model, **options), model.generate(**padded(PROMPTS), **options)
    for name in ("sequences", "logits", "scores", "hidden_states"):
        torch.testing.assert_close(ours[name], own[name])


def test_tokens_depend_on_neither_the_batch_nor_the_padding(model):
    options = {"top_p": 0.9, "repetition_penalty": 1.2}
    for seed, own_seeds in ((9, [9] * 3), (SEEDS, [[each] for each in SEEDS])):
        alone = [
            new_tokens(model, [p], s, **options)[0] for p, s in zip(PROMPTS, own_seeds, strict=True)
        ]
        assert new_tokens(model, seed=seed, **options) == alone
        assert new_tokens(model, seed=seed, extra=3, **options) == alone
    assert new_tokens(model, PROMPTS[::-1], 9)[::-1] == new_tokens(model, PROMPTS, 9)
    assert new_tokens(model, seed=9) != new_tokens(model, seed=10)


def test_copies_of_a_prompt_differ(model):
    copies = new_tokens(model, [PROMPTS[0]] * 3)
    assert len(set(map(tuple, copies))) == 3
    assert new_tokens(model, PROMPTS[:2], num_return_sequences=3)[:3] == copies


def test_no_seed_follows_pytorchs_generator(model):
    torch.manual_seed(0)
    first, second = new_tokens(model, seed=None), new_tokens(model, seed=None)
    torch.manual_seed(0)
    assert new_tokens(model, seed=None) == first != second


def test_embeddings_and_a_continued_cache_keep_their_positions(model):
    options = {"do_sample": True, "custom_generate": mortar.Sampler([4, 5])}
    ids = some_tokens()
    whole = model.generate(ids, max_new_tokens=8, **options)
    embedded = model.generate(
        inputs_embeds=model.model.embed_tokens(ids), max_new_tokens=8, **options
    )
    assert torch.equal(embedded, whole[:, -8:])
    half = model.generate(ids, max_new_tokens=4, return_dict_in_generate=True, **options)
    assert torch.equal(
        model.generate(half.sequences, cache=half.cache, max_new_tokens=4, **options), whole
    )


@pytest.mark.filterwarnings("ignore:Passing `repetition_penalty`")
def test_a_penalty_with_embeddings_starts_from_no_history(model):
    options = {"inputs_embeds": model.model.embed_tokens(some_tokens()), "max_new_tokens": 8}
    options |= {"repetition_penalty": 3.0, "cache_implementation": "static"}
    ours = model.generate(**options, custom_generate=mortar.Sampler())
    assert torch.equal(ours, model.generate(**options))


def test_an_encoder_decoder_takes_its_seeds_from_the_encoders_input():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=96, decoder_start_token_id=0, eos_token_id=None, **sizes
    )
    model = randomise(transformers.T5ForConditionalGeneration(config))
    assert new_tokens(model) == [new_tokens(model, [prompt])[0] for prompt in PROMPTS]


def test_streamers_and_stopping_criteria(model):
    class Streamer(list):
        put = list.append

        def end(self):
            self.append(None)

    def at_nine(ids, _):
        return torch.full((len(ids),), ids.shape[1] == 9)

    output = generate(model, streamer=(streamer := Streamer()), stopping_criteria=[at_nine])
    assert (output.shape, streamer.pop()) == ((3, 9), None)
    assert torch.equal(torch.column_stack(streamer), output)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 2}, "num_beams asks for beam_sample"),
        ({"prompt_lookup_num_tokens": 3}, "prompt_lookup_num_tokens asks for assisted"),
        ({"assistant_model": tiny_model("llama")}, "assistant_model asks for assisted"),
        ({"do_sample": False, "penalty_alpha": 0.5, "top_k": 4}, "penalty_alpha"),
        ({"seed": [1, 2]}, "seed has length 2; expected 3"),
        ({"seed": 1.5}, "seed has 1.5"),
        ({"suppress_tokens": list(range(96))}, "the scores of sequence 0"),
    ],
)
def test_what_cannot_be_honoured_is_named(model, options, message):
    with pytest.raises(mortar.Error, match=f"^Sampler: {message}"):
        generate(model, **options)


def in_batches(model, seed, batching=None, **options):
    config = GenerationConfig(max_new_tokens=STEPS, eos_token_id=-1, **options)
    # Four tokens at a time, so that prompts are split and requests start at different steps.
    batching = ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=4, **batching or {})
    results = mortar.Sampler(seed).generate_batch(model, PROMPTS, config, batching)
    return [result.generated_tokens for result in results.values()]


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (7, {"do_sample": True, "temperature": 0.8, "top_k": 30, "top_p": 0.9}),
        (SEEDS, {"do_sample": True, "top_k": 0, "min_p": 0.1, "typical_p": 0.8}),
        (None, {"do_sample": False}),
    ],
)
def test_generate_batch_draws_what_generate_does(model, seed, options):
    assert in_batches(model, seed, **options) == new_tokens(model, seed=seed, **options)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"repetition_penalty": 1.2}, "repetition_penalty"),
        ({"no_repeat_ngram_size": 2}, "NoRepeatNGramLogitsProcessor"),
        ({"min_new_tokens": 2}, "min_new_tokens"),
        ({"num_beams": 2}, "num_beams"),
        ({"batching": {"return_logprobs": True}}, "return_logprobs"),
    ],
)
def test_generate_batch_names_what_it_cannot_honour(model, options, name):
    with pytest.raises(mortar.Error, match=f"^Sampler: .*{name}"):
        in_batches(model, 0, **options)
