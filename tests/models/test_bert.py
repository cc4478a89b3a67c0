"""BERT and DistilBERT against the transformers library, in each layout that they are published in."""

import asyncio
import json

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import pytensor_wgpu as pw
from pytensor_wgpu import models, nn
from pytensor_wgpu.data import WordPieceTokenizer

from .tiny_bert import bert_files, write_bert

IDS = np.array([[2, 9, 17, 30, 8, 21, 3], [2, 11, 12, 3, 0, 0, 0], [2, 3, 0, 0, 0, 0, 0]])
MASK = IDS != 0
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def published(kind, folder, **settings):
    torch.manual_seed(0)
    settings |= {"vocab_size": 40, "max_position_embeddings": 12, "num_labels": 3}
    settings |= {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    settings["hidden_dim" if kind.startswith("Distil") else "intermediate_size"] = 24
    made = getattr(transformers, kind)
    model = made(made.config_class(**settings, attn_implementation="eager")).eval().requires_grad_(False)
    for param in model.parameters():
        param += 0.3 * torch.randn_like(param)
    model.save_pretrained(folder)
    return model


def hidden_of(model, ids=IDS, mask=MASK):
    return model.base_model(torch.tensor(ids), torch.tensor(mask)).last_hidden_state.numpy()


def mean_of(hidden, mask=MASK):
    return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def assert_close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found.detach().numpy(), expected, rtol=0, atol=tolerance)


def test_tokens_features_and_attention(device, tmp_path):
    theirs, ours = published("BertModel", tmp_path), models.load_pretrained(tmp_path)
    expected = theirs(torch.tensor(IDS), torch.tensor(MASK), output_attentions=True)
    with pw.no_grad(), nn.Collector(ours, attention=True) as found:
        assert_close(ours.tokens(pw.tensor(IDS)), expected.last_hidden_state.numpy())
    assert_close(found.attention["blocks.1.attention"], expected.attentions[1].numpy())
    with pw.no_grad():
        assert_close(ours(pw.tensor(IDS)), mean_of(expected.last_hidden_state.numpy()))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("BertForPreTraining", {"hidden_act": "gelu_new"}),
        ("BertForTokenClassification", {"hidden_act": "relu", "layer_norm_eps": 0.1}),
        ("BertForQuestionAnswering", {}),
        ("DistilBertModel", {"sinusoidal_pos_embds": True}),
        ("DistilBertForMaskedLM", {"activation": "relu"}),
    ],
)
def test_other_layouts_give_the_mean_of_their_tokens(kind, settings, tmp_path):
    theirs = published(kind, tmp_path, **settings)
    assert_close(models.load_pretrained(tmp_path)(pw.tensor(IDS)), mean_of(hidden_of(theirs)))


@pytest.mark.parametrize("kind", ["BertForSequenceClassification", "DistilBertForSequenceClassification"])
def test_a_classifier_gives_its_logits(kind, tmp_path):
    theirs, ours = published(kind, tmp_path), models.load_pretrained(tmp_path)
    given = {"attention_mask": MASK} | ({"token_type_ids": IDS % 2} if kind.startswith("Bert") else {})
    logits = theirs(torch.tensor(IDS), **{key: torch.tensor(x) for key, x in given.items()}).logits
    assert_close(ours(pw.tensor(IDS), **{key: pw.tensor(x) for key, x in given.items()}), logits.numpy())
    assert ours.classes == ["LABEL_0", "LABEL_1", "LABEL_2"]
    assert_close(models.load_pretrained(tmp_path, classifier=False)(pw.tensor(IDS)), hidden_of(theirs)[:, 0])


def test_old_names_and_a_given_mask(tmp_path):
    theirs = published("BertForMaskedLM", tmp_path)
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    old = {
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for k, x in weights.items()
    }
    old["bert.embeddings.position_ids"] = np.arange(12)[None]
    safetensors.numpy.save_file(old, tmp_path / "model.safetensors")
    mask = np.arange(7) < np.array([[3], [6], [7]])
    found = models.load_pretrained(tmp_path)(pw.tensor(IDS), pw.tensor(mask.astype(np.int64)))
    assert_close(found, mean_of(hidden_of(theirs, mask=mask), mask))


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_mean_tokens": True}, mean_of),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[:, 0]),
        ({"pooling_mode": "max"}, lambda x: np.where(MASK[..., None], x, -np.inf).max(1)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda x: mean_of(x) * MASK.sum(1)[:, None] ** 0.5),
    ],
)
def test_the_published_pooling(config, pool):
    files = bert_files() | {"1_Pooling/config.json": json.dumps(config).encode()}
    ours = models.load_pretrained(files)
    expected = pool(ours.tokens(pw.tensor(IDS)).detach().numpy())
    assert_close(ours(pw.tensor(IDS)), unit(expected))
    assert np.isfinite(ours(pw.tensor(0 * IDS)).detach().numpy()).all()
    files["modules.json"] = json.dumps(json.loads(files["modules.json"])[:2]).encode()
    assert_close(models.load_pretrained(files)(pw.tensor(IDS)), expected)


def test_gradients_are_those_of_the_transformers_library(tmp_path):
    theirs, ours = published("BertModel", tmp_path).requires_grad_(), models.load_pretrained(tmp_path)
    (theirs(torch.tensor(IDS), torch.tensor(MASK))[0][:, 0] ** 2).sum().backward()
    (ours.tokens(pw.tensor(IDS))[:, 0] ** 2).sum().backward()
    assert_close(ours.word_embeddings.weight.grad, theirs.embeddings.word_embeddings.weight.grad.numpy())


def test_a_row_of_two_texts_and_numbers():
    single = models.load_pretrained(bert_files())
    row = models.BERT(**single.description.arguments, texts=2, other_inputs=3).eval()
    row.load_state_dict(single.state_dict())
    numbers, texts = np.arange(9.0).reshape(3, 3) / 7, [IDS, IDS[[1, 2, 2]]]
    inputs = np.hstack([numbers, np.stack(texts, -1).reshape(3, -1)]).astype(np.float32)
    expected = np.hstack([*(single(pw.tensor(ids)).detach().numpy() for ids in texts), numbers])
    assert row.width == 35
    assert_close(row(pw.tensor(inputs)), expected)
    assert row.used_widths(inputs).tolist() == [17, 11, 7] and row.used_widths(inputs, 3).tolist() == [
        17,
        15,
        9,
    ]
    assert_close(row(pw.tensor(inputs[1:, :11])), expected[1:])


def test_fetching_brings_the_pooling_and_the_tokenizer(tmp_path):
    fetched = asyncio.run(models.fetch_pretrained(str(write_bert(tmp_path))))
    assert {name: bytes(content) for name, content in fetched.items()} == bert_files()


def config_with(**changes):
    return {"config.json": json.dumps(json.loads(bert_files()["config.json"]) | changes).encode()}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (config_with(model_type="roberta"), "type .roberta"),
        (config_with(model_type="mpnet"), "type .mpnet"),
        (config_with(position_embedding_type="relative_key"), "positions .relative_key"),
        (config_with(hidden_act="swish"), "activation .swish"),
        (config_with(is_decoder=True), "decoder"),
        (config_with(num_attention_heads=3), "no multiple of num_heads"),
        (config_with(num_hidden_layers=10**6), "num_layers must be"),
        (config_with(num_hidden_layers=3), "blocks.2.* is missing"),
        (config_with(num_hidden_layers=1), "blocks.1.* is left over"),
        (config_with(hidden_size="wide"), "hidden_size"),
        (config_with(vocab_size=100), "133 tokens, but the model only 100"),
        ({"tokenizer.json": b'{"model": {"type": "Unigram"}}'}, "SentencePiece"),
        ({"modules.json": bert_files()["modules.json"].replace(b"Normalize", b"Dense")}, "modules .*Dense"),
        ({"modules.json": b"[3]"}, "modules.json .* is damaged"),
        ({"1_Pooling/config.json": b'{"pooling_mode_lasttoken": true}'}, "pooling is .lasttoken"),
        ({"1_Pooling/config.json": b'{"pooling_mode": ["cls", "max"]}'}, "pooling is .cls and max"),
        ({"model.safetensors": bert_files()["model.safetensors"][:-9]}, "cannot be read as safetensors"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(changes, words, tmp_path):
    for name, content in changes.items():
        (write_bert(tmp_path) / name).write_bytes(content)
    with pytest.raises(pw.Error, match=words) as raised:
        models.load_pretrained(tmp_path)
    assert str(tmp_path) in str(raised.value)


def test_wrong_inputs_are_refused():
    model, ids = models.load_pretrained(bert_files()), pw.tensor(IDS)
    for arguments, words in [
        ([ids[0]], r"expected \(N, T\)"),
        ([ids.repeat(1, 10)], "T from 1 to 64"),
        ([ids.float()], "the ids must be int"),
        ([ids, ids[:, :3]], "attention_mask must have the ids' shape"),
        (["a text"], "[Tt]ensor"),
    ]:
        with pytest.raises(pw.Error, match=words):
            model(*arguments)


@pytest.mark.long
def test_minilm_is_that_of_the_transformers_library(webgpu):
    texts = ["The soup was cold.", "", "We waited for an hour, but the crème brûlée was worth it! " * 3]
    ids = WordPieceTokenizer.from_pretrained(MINILM).encode_batch(texts)
    hidden = hidden_of(transformers.AutoModel.from_pretrained(MINILM).requires_grad_(False), ids, ids != 0)
    ours = models.load_pretrained(MINILM)
    assert ours.norm.weight.device == "webgpu"
    with pw.no_grad():
        assert_close(ours.tokens(pw.tensor(ids)), hidden, 1e-3)
        assert_close(ours(pw.tensor(ids)), unit(mean_of(hidden, ids != 0)), 1e-3)
