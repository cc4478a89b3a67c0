"""WordPiece against the transformers library, on text in many scripts."""

import json
import random
import unicodedata

import pytest
import tokenizers
import transformers

import pytensor_wgpu as pw
from pytensor_wgpu.data import Tokenizer, WordPieceTokenizer
from tests.models.tiny_bert import VOCAB, bert_files

SAMPLES = [
    "The café's naïve RÉSUMÉ, isn't it? $3.50 + 2^8 = <50%> a_b ## ##ly",
    "Cafe\u0301 Ångström İstanbul ıſß ẞ ǅ ﬁne Ⅻ ½ x² ΟΔΥΣΣΕΥΣ όδός; Привет, ёж й",
    "我喜欢这家餐厅。とても美味しいです、ガギグ ｶﾞ 𠀀\uf900 한국어 맛있어요 \u1112\u1161\u11ab",
    "الطعامُ لذيذٌ، جداً؟ שָׁלוֹם खाना बहुत स्वादिष्ट था। อาหารอร่อยมาก ที่นี่ Tiếng Việt",
    "😀👍🏽 👨\u200d👩\u200d👧 ❤\ufe0f 🇫🇷 “quoted” — ‘so’… ¿qué? \u037e\u1fef≠",
    "a\0b\x07c\x0bd\x0ce\x1cf\x85g\xadh\u200bi\ufeffj\ufffdk\ue000l\u0378 \t\r\n\xa0\u2028m\u3000n",
    "a" * 100 + " " + "a" * 101 + " " + "e\u0301" * 60 + " " + "한" * 40,
    "",
    " \u0301 ",
]
STYLES = {
    "uncased": {"do_lower_case": True},
    "cased": {"do_lower_case": False},
    "accents kept": {"do_lower_case": True, "strip_accents": False},
    "capitals kept": {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False},
}


def random_texts(count):
    draw, whole = random.Random(0), " ".join(SAMPLES[:6])
    for _ in range(count):
        starts = (draw.randrange(len(whole)) for _ in range(draw.randint(1, 8)))
        parts = [whole[start : start + draw.randint(1, 12)] for start in starts]
        parts += [
            chr(draw.choice([draw.randrange(0xD800), draw.randrange(0xE000, 0x20000)])) for _ in range(3)
        ]
        draw.shuffle(parts)
        yield "".join(parts)


def vocabulary():
    """Most letters of the samples, and some longer pieces, so that the longest match matters."""
    draw, whole = random.Random(1), "".join(SAMPLES[:6])
    whole += unicodedata.normalize("NFD", whole)
    whole = "".join(each for each in whole + whole.lower() if each.isprintable() and each != " ")
    pieces = [
        whole[n : n + size] for n in range(len(whole)) for size in (1, 2, 3) if draw.random() < 1 / size
    ]
    return list(dict.fromkeys([*VOCAB, *pieces, *(f"##{each}" for each in pieces)]))


def tiny(**changes):
    return WordPieceTokenizer.from_pretrained(bert_files() | changes)


@pytest.mark.parametrize("style", STYLES)
def test_the_ids_are_those_of_the_transformers_library(style, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(vocabulary()) + "\n", encoding="utf-8")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(STYLES[style]))
    theirs = transformers.BertTokenizer.from_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path / "saved")
    ours = WordPieceTokenizer.from_pretrained(tmp_path)
    assert not (tmp_path / "saved/vocab.txt").exists()
    assert (
        ours == WordPieceTokenizer.from_pretrained(tmp_path / "saved") == Tokenizer.from_json(ours.to_json())
    )
    for text in [*SAMPLES, *random_texts(300)]:
        expected = theirs(text, return_offsets_mapping=True)
        assert ours.encode(text).tolist() == expected["input_ids"], ascii(text)
        for (start, end), (first, last) in zip(
            ours.word_offsets(text), expected["offset_mapping"], strict=True
        ):
            assert start <= first <= last <= end, ascii(text)
    expected = theirs(SAMPLES, padding=True, truncation=True, max_length=40)["input_ids"]
    ours.max_length = 40
    assert ours.encode_batch(SAMPLES).tolist() == expected


@pytest.mark.long
def test_every_character_is_treated_as_the_tokenizers_library_does():
    normalizer, cutter = tokenizers.normalizers.BertNormalizer(), tokenizers.pre_tokenizers.BertPreTokenizer()
    points = [*range(0xD800), *range(0xE000, 0x32000), *range(0xE0000, 0xE0200), 0xF0000, 0x10FFFD]
    # Python knows no case of letters newer than itself, and unlike that library it splits U+11938.
    points = [x for x in points if unicodedata.category(chr(x)) != "Cn" and x != 0x11938]
    text = " ".join(f"a{chr(point)}a" for point in points)
    words = [word for word, _ in cutter.pre_tokenize_str(normalizer.normalize_str(text))]
    ours = WordPieceTokenizer([*VOCAB[:5], *sorted(set(words))])
    assert [ours.vocab[each] for each in ours.encode(text)[1:-1]] == words


def test_text_never_becomes_a_special_token():
    ours = tiny()
    ids = ours.encode("[CLS] good [SEP] [PAD] [MASK] [UNK] half \ud83d")
    assert (ids[0], ids[-1]) == (ours.cls, ours.sep) and ids[1:-1].min() > VOCAB.index("[MASK]")
    plain = WordPieceTokenizer(
        ["p", "u", "c", "s", "a"], special_tokens={x: x[0] for x in ("pad", "unk", "cls", "sep")}
    )
    assert plain.encode("a p s").tolist() == [2, 4, 1, 1, 3]


def test_each_token_has_the_place_of_its_word():
    ours, text = tiny(), "The  KIND\xadNESS, cafe\u0301 我"
    assert [text[start:end] for start, end in ours.word_offsets(text)] == [
        *("", "The", "KIND\xadNESS", "KIND\xadNESS", ",", *["cafe\u0301"] * 4, "我", "")
    ]
    assert ours.decode(ours.encode_batch([text, "good " * 30])[0]) == "the kindness , cafe [UNK]"


def test_a_text_that_just_fits_is_not_cut():
    ours = tiny()
    assert [ours.encode_start("good " * count, 6)[1] for count in (4, 5)] == [False, True]
    assert ours.encode_start("good " * 5, 6)[0].tolist() == ours.encode("good " * 4).tolist()


def test_the_limit_and_the_case_are_those_of_sentence_transformers():
    cased = {"tokenizer_config.json": b'{"do_lower_case": false, "model_max_length": 1e30}'}
    assert (tiny(**cased).max_length, tiny(**cased).lowercase) == (64, False)
    ours = tiny(**cased, **{"sentence_bert_config.json": b'{"max_seq_length": 20, "do_lower_case": true}'})
    assert (ours.max_length, ours.lowercase, ours.strip_accents) == (20, True, False)


def test_a_vocabulary_saved_on_windows_is_the_same():
    assert tiny(**{"vocab.txt": "\r\n".join(VOCAB).encode("utf-8-sig")}) == tiny()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tokenizer.json": b'{"model": {"type": "Unigram"}}'}, "SentencePiece"),
        ({"tokenizer.json": b'{"model": {"merges": []}}'}, "it is .BPE."),
        ({"tokenizer.json": b'{"model": {"type": "WordPiece"}}'}, "BERT's rules"),
        ({"tokenizer.json": b'{"model": 3}'}, "damaged"),
        ({"tokenizer_config.json": b'{"tokenizer_class": "BertJapaneseTokenizer"}'}, "BertJapaneseTokenizer"),
        ({"tokenizer_config.json": b'{"added_tokens_decoder": {"200": {"content": "covid"}}}'}, "covid"),
        ({"tokenizer_config.json": b'{"do_lower_case": "no"}'}, "do_lower_case"),
        ({"tokenizer_config.json": b"{}", "vocab.txt": "\n".join([*VOCAB, "The"]).encode()}, "capitals"),
        ({"vocab.txt": b"[PAD]\n[UNK]\n"}, "lacks the token .*CLS"),
        ({"vocab.txt": b"\xff\xfe\x00"}, "cannot read the tokenizer"),
    ],
)
def test_other_tokenizers_are_refused_by_name(changes, words):
    with pytest.raises(pw.Error, match=words):
        tiny(**changes)


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-cased",
        "google-bert/bert-base-multilingual-cased",
    ],
)
def test_published_tokenizers(name):
    ours, theirs = WordPieceTokenizer.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    for text in [*SAMPLES, *random_texts(1000)]:
        assert ours.encode(text).tolist() == theirs.encode(text), ascii(text)
