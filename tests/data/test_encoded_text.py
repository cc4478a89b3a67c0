"""Tables and folders of texts, read for a pretrained encoder."""

import json

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.data import Preprocessor, Upload, WordPieceTokenizer
from pytensor_wgpu.data.encoders import DEFAULT_TEXT_ENCODER
from tests.models.tiny_bert import bert_files, mixed_csv, reviews, reviews_csv
from tests.models.tiny_encoder import mobilenet_files

TOKENIZER = WordPieceTokenizer.from_pretrained(bert_files())


def load(content, files=None, **options):
    source = Upload("table.csv", content.encode()) if isinstance(content, str) else content
    return pw.data.load(source, encoder="some/encoder", pretrained=files or bert_files(), **options)


def ids_of(row):
    return row[row != TOKENIZER.pad].tolist()


def examples_of(data):
    splits = (data.train, data.validation)
    return sorted(
        (ids_of(x), data.classes[y]) for s in splits for x, y in zip(s.inputs, s.targets, strict=True)
    )


def test_a_text_column_becomes_ids_and_so_do_folders():
    expected = sorted((TOKENIZER.encode(text).tolist(), label) for text, label in reviews())
    files = [Upload(f"{label}/{n}.txt", text.encode()) for n, (text, label) in enumerate(reviews())]
    for data in (load(reviews_csv()), load(files)):
        assert examples_of(data) == expected and data.train.inputs.dtype == np.int32
        assert (data.encoder.layer, data.tokenizer, data.pretrained) == ("BERT", TOKENIZER, bert_files())
        assert "encoder" in data.options and "suggested_encoder" not in data.details


def test_other_columns_come_first_and_as_without_an_encoder():
    data, row = (
        load(mixed_csv(), target="score"),
        {"pros": "kind staff", "cons": "NA", "stars": 3, "city": "Oslo"},
    )
    plain = pw.data.load(
        Upload("t.csv", mixed_csv().encode()), target="score", types="pros:ignore,cons:ignore"
    )
    assert (data.encoder.arguments["texts"], data.encoder.arguments["other_inputs"]) == (2, 3)
    np.testing.assert_array_equal(data.train.inputs[:, :3], plain.train.inputs)
    (typed,) = Preprocessor.from_json(json.loads(json.dumps(data.preprocessor.to_json()))).encode(
        row, [].append
    )
    np.testing.assert_array_equal(typed[:3], plain.preprocessor.encode(row)[0])
    assert ids_of(typed[3::2]) == TOKENIZER.encode("kind staff").tolist()
    assert ids_of(typed[4::2]) == [TOKENIZER.cls, TOKENIZER.sep]


def test_only_the_encoders_limit_cuts_a_text():
    fitted, notes = load(reviews_csv()).preprocessor, []
    assert len(ids_of(fitted.encode({"text": "good " * 62}, notes.append)[0])) == 64 and not notes
    assert (
        ids_of(fitted.encode({"text": "good " * 63}, notes.append)[0])
        == TOKENIZER.encode("good " * 62).tolist()
    )
    assert notes[0].startswith("1 text in 'text' is longer than the encoder's 64 tokens")


def test_a_validation_file_may_have_longer_texts():
    files = [
        Upload("a.csv", reviews_csv().encode()),
        Upload("b.csv", f"text,label\n{'bad ' * 40},neg\n".encode()),
    ]
    data = load(files, val_file="b.csv")
    assert data.input_shape == data.validation.inputs.shape[1:] == (48,)
    assert len(ids_of(data.validation.inputs[0])) == 42


def test_a_language_that_the_encoder_lacks_gets_a_note_and_no_suggestion():
    table = "text,label\n" + "".join(
        f"еда была очень вкусной {n % 9} {chr(0x430 + n % 31)},{n % 2}\n" for n in range(60)
    )
    assert any("does not know 83% of the words in 'text'" in each for each in load(table).warnings)
    assert "suggested_encoder" not in pw.data.inspect(Upload("t.csv", table.encode()))


def test_a_pooling_that_was_not_published_gets_a_note():
    plain = {name: content for name, content in bert_files().items() if name != "modules.json"}
    noted = ["tokens' mean" in " ".join(load(reviews_csv(), files).warnings) for files in (plain, None)]
    assert noted == [True, False]


def test_without_a_name_text_keeps_its_words_and_the_encoder_is_suggested():
    source = Upload("t.csv", reviews_csv().encode())
    plain, auto, none = (pw.data.load(source, encoder=each) for each in (None, "auto", "none"))
    assert plain.preprocessor == auto.preprocessor == none.preprocessor and auto.encoder is None
    assert plain.details["suggested_encoder"] == auto.details["suggested_encoder"] == DEFAULT_TEXT_ENCODER
    assert "suggested_encoder" not in none.details | pw.data.load("wine").details


@pytest.mark.parametrize(
    ("table", "files", "words"),
    [
        (reviews_csv(), mobilenet_files(), "is an encoder of images, and .* needs an encoder of text"),
        ("a,b\n" + "1,2\n3,5\n4,1\n" * 9, None, "needs a column of text, and 'table.csv' has none"),
        ("a,b\n" + "so good,2\nso bad,5\n" * 9, None, "set the option types to 'a:text'"),
        (reviews_csv(), {"config.json": bert_files()["config.json"]}, "cannot get vocab.txt"),
    ],
    ids=["images", "numbers", "categories", "no tokenizer"],
)
def test_an_encoder_that_does_not_suit_is_refused(table, files, words):
    with pytest.raises(pw.Error, match=words):
        load(table, files)


def test_saved_preprocessing_that_does_not_fit_together_is_refused():
    saved = load(mixed_csv(), target="score").preprocessor.to_json()
    for changes in ({"wordpiece": None}, {"inputs": saved["inputs"][1:]}, {"encoder": None}):
        with pytest.raises(pw.Error, match="does not fit"):
            Preprocessor.from_json(saved | changes)
