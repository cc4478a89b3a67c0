"""Our reader and writer against the official library."""

import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import pytensor_wgpu as pw
from pytensor_wgpu.files.safetensors import DTYPES, METADATA, decode, encode

arrays = npst.arrays(
    st.sampled_from(list(DTYPES.values())), npst.array_shapes(min_dims=0, min_side=0, max_side=3)
)
files = st.dictionaries(st.text(max_size=5).filter(lambda name: name != METADATA), arrays, max_size=4)


def described(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


def file_with(header, body=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


@settings(derandomize=True, max_examples=40, deadline=None)
@given(files)
def test_each_library_reads_what_the_other_wrote(arrays):
    assert described(safetensors.numpy.load(b"".join(encode(arrays)))) == described(arrays)
    theirs = decode(safetensors.numpy.save(arrays, {"note": "é"}), "theirs")
    assert described(theirs.arrays) == described(arrays)
    assert theirs.metadata == {"note": "é"}


def test_strides_and_byte_order_do_not_reach_the_file():
    array = np.arange(6, dtype=">f4").reshape(2, 3).T
    np.testing.assert_array_equal(safetensors.numpy.load(b"".join(encode({"a": array})))["a"], array)


def test_names_keep_their_order():
    arrays = {"z": np.zeros(1, bool), "a": np.zeros(1), "m": np.zeros(1, np.int32)}
    assert list(decode(b"".join(encode(arrays)), "f").arrays) == ["z", "a", "m"]


def test_bfloat16_is_widened():
    content = file_with({"a": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}, b"\x80\x3f\x20\xc0")
    assert decode(content, "f").arrays["a"].tolist() == [1.0, -2.5]


def test_a_file_cut_anywhere_is_refused_by_name():
    content = b"".join(encode({"a": np.ones((2, 3), np.float32)}))
    for length in range(len(content)):
        with pytest.raises(pw.Error, match=r"w\.safetensors.*(cut short|empty)"):
            decode(content[:length], "w.safetensors")


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04" + bytes(40), "pickle"),
        (b"name,age\nada,36\n", "other kind of file"),
        ((3).to_bytes(8, "little") + b"{ab", "not valid JSON"),
        (file_with({"a": entry()}, bytes(5)), "1 bytes follow"),
        (file_with({"a": entry(), "b": entry()}, bytes(4)), "overlap"),
        (file_with({"a": entry(shape=[2])}, bytes(4)), "do not fit"),
        (file_with({"a": entry(shape=[-1])}, bytes(4)), "no valid shape"),
        (file_with({"a": entry(shape=[0, 2**70], offsets=[0, 0])}), "impossible shape"),
        (file_with({"a": entry(dtype="F8_E4M3")}, bytes(4)), "F8_E4M3"),
        (file_with({"a": 1}), "no valid shape"),
        (file_with({METADATA: {"a": 1}}), "metadata"),
    ],
)
def test_a_foreign_or_damaged_file_is_refused(content, cause):
    with pytest.raises(ValueError, match=cause):
        decode(content, "f")
