"""Every layer against PyTorch's."""

import inspect

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.nn.module import has_forward
from tests.nn.oracle import assert_same_module, converted, floats, ids

ROWS, SIGNAL, IMAGE = floats(5, 4), floats(2, 4, 7), floats(2, 4, 6, 5)
SEQUENCE, OTHER = floats(5, 3, 8), floats(6, 3, 8)  # (L, N, E)
ODDS, LABELS = 1 / (1 + np.exp(-ROWS)), ids(4, 5)
PADDING = np.arange(6) >= np.array([[6], [4], [2]])
VOLUME, SIGNS = floats(2, 4, 3, 4, 5), np.array([1, -1, -1, 1, 1])
BY_RANK = {1: SIGNAL, 2: IMAGE, 3: VOLUME}
FUTURE = np.triu(np.ones((5, 5), bool), 1)


def case(name, arguments, *inputs, call=None, **settings):
    return pytest.param(
        name, arguments, settings, inputs, call or {}, id=f"{name}-{'-'.join(settings | (call or {}))}"
    )


def attention(*inputs, call=None, **settings):
    return case("MultiheadAttention", (8, 2), *inputs, call=call, **settings)


CASES = [
    case("Linear", (4, 3), ROWS),
    case("Linear", (7, 3), SIGNAL, bias=False),
    case("Embedding", (6, 3), ids(6, 4, 5), padding_idx=-2),
    case("Conv1d", (4, 6, 3), SIGNAL, stride=2, padding=1, groups=2),
    case("Conv1d", (4, 2, 3), SIGNAL, padding=2, padding_mode="circular"),
    case("Conv2d", (4, 3, (3, 2)), IMAGE, dilation=(1, 2), padding=(1, 0), bias=False),
    case("Conv2d", (4, 3, (2, 3)), IMAGE, padding="same", padding_mode="reflect"),
    case("ConvTranspose1d", (4, 6, 3, 2, 1, 1, 2), SIGNAL),
    case("ConvTranspose2d", (4, 3, (2, 3)), IMAGE, dilation=2, bias=False),
    case("Upsample", (), IMAGE, scale_factor=2),
    case("Upsample", ((4, 7),), IMAGE, mode="bilinear", align_corners=True),
    case("CosineSimilarity", (), ROWS, ODDS),
    case("KLDivLoss", (), ROWS, ODDS, reduction="batchmean"),
    case("PReLU", (), ROWS[0]),
    case("PReLU", (4,), SIGNAL),
    case("InstanceNorm1d", (4,), SIGNAL[0]),
    case("InstanceNorm2d", (4,), IMAGE, affine=True),
    case("Mish", (), ROWS),
    *(case(name, (), 3 * ROWS) for name in ("SELU", "Hardsigmoid", "Hardswish")),
    case("Dropout1d", (0.0,), SIGNAL),
    case("ReflectionPad2d", ((1, 0, 2, 3),), IMAGE),
    case("PixelShuffle", (2,), IMAGE),
    case("TripletMarginLoss", (0.5, 1), ROWS, ODDS, -ROWS, swap=True, reduction="sum"),
    case("ReLU6", (), 5 * ROWS),
    case("Hardtanh", (-0.5, 0.2), ROWS),
    case("GLU", (1,), SIGNAL),
    case("MaxPool1d", (2,), SIGNAL, ceil_mode=True, return_indices=True),
    case("MaxPool2d", (3,), IMAGE, stride=2, padding=1),
    case("AvgPool1d", (3,), SIGNAL, padding=1, count_include_pad=False),
    case("AvgPool2d", (2,), IMAGE, ceil_mode=True, divisor_override=3),
    case("AdaptiveAvgPool1d", (3,), SIGNAL),
    case("AdaptiveAvgPool2d", ((4, None),), IMAGE),
    case("AdaptiveMaxPool1d", (3,), SIGNAL, return_indices=True),
    case("AdaptiveMaxPool2d", (2,), IMAGE),
    case("LayerNorm", ((4, 7),), SIGNAL, eps=0.1),
    case("LayerNorm", (7,), SIGNAL, bias=False),
    case("LayerNorm", (7,), SIGNAL, elementwise_affine=False),
    case("RMSNorm", (7,), SIGNAL),
    case("GroupNorm", (2, 4), IMAGE),
    case("BatchNorm1d", (4,), ROWS, momentum=None),
    case("BatchNorm1d", (4,), SIGNAL, affine=False, track_running_stats=False),
    case("BatchNorm2d", (4,), IMAGE),
    case("Dropout", (1.0,), ROWS),
    case("Dropout2d", (0.0,), IMAGE),
    *(case(name, (), ROWS) for name in ("ReLU", "SiLU", "Sigmoid", "LogSigmoid", "Tanh", "GELU", "Identity")),
    case("LeakyReLU", (0.2,), ROWS),
    case("ELU", (0.5,), ROWS),
    case("GELU", (), ROWS, approximate="tanh"),
    case("Softplus", (2.0, 1.0), ROWS),
    case("Softmax", (1,), SIGNAL),
    case("LogSoftmax", (-1,), SIGNAL),
    case("Flatten", (), IMAGE),
    case("Unflatten", (1, (2, -1)), SIGNAL),
    case("ZeroPad1d", ((1, 2),), SIGNAL),
    case("ZeroPad2d", ((1, 0, 2, 3),), IMAGE),
    case("ZeroPad2d", ((0, 0, -1, 1),), IMAGE),
    case("MSELoss", (), ROWS, ODDS),
    case("L1Loss", (), ROWS, ODDS, reduction="sum"),
    case("HuberLoss", (), ROWS, ODDS, delta=0.5, reduction="none"),
    case("SmoothL1Loss", (), ROWS, ODDS, beta=0.5),
    case("BCELoss", (), ODDS, 1 - ODDS, weight=ODDS[0]),
    case("BCEWithLogitsLoss", (), ROWS, ODDS, pos_weight=ODDS[0]),
    case("NLLLoss", (), ROWS, LABELS, weight=ODDS[0], ignore_index=int(LABELS[0])),
    case(
        "CrossEntropyLoss", (), ROWS, LABELS, weight=ODDS[0], label_smoothing=0.1, ignore_index=int(LABELS[0])
    ),
    attention(SEQUENCE, SEQUENCE, SEQUENCE),
    attention(SEQUENCE, SEQUENCE, SEQUENCE, batch_first=True, bias=False, call={"need_weights": False}),
    attention(SEQUENCE, SEQUENCE, SEQUENCE, call={"attn_mask": FUTURE, "is_causal": True}),
    attention(SEQUENCE, OTHER, OTHER, call={"key_padding_mask": PADDING, "average_attn_weights": False}),
    attention(
        SEQUENCE,
        OTHER,
        OTHER,
        call={"attn_mask": floats(6, 5, 6), "key_padding_mask": floats(3, 6), "need_weights": False},
    ),
    attention(SEQUENCE, floats(6, 3, 2), floats(6, 3, 5), kdim=2, vdim=5),
    attention(
        SEQUENCE, OTHER, OTHER, add_bias_kv=True, add_zero_attn=True, call={"key_padding_mask": PADDING}
    ),
    attention(floats(5, 8), floats(6, 8), floats(6, 8), call={"key_padding_mask": PADDING[1]}),
    case("TransformerEncoderLayer", (8, 2, 12, 0.0), OTHER, call={"src_key_padding_mask": PADDING}),
    case(
        "TransformerEncoderLayer",
        (8, 2, 12, 0.0, "gelu"),
        SEQUENCE,
        norm_first=True,
        bias=False,
        call={"src_mask": FUTURE, "is_causal": True},
    ),
    case(
        "TransformerDecoderLayer",
        (8, 2, 12, 0.0),
        SEQUENCE,
        OTHER,
        norm_first=True,
        call={"tgt_mask": FUTURE, "tgt_is_causal": True, "memory_key_padding_mask": PADDING},
    ),
    case("RNNCell", (4, 3), ROWS, nonlinearity="relu"),
    case("RNN", (8, 3, 2), SEQUENCE, floats(4, 3, 3), bidirectional=True),
    case("LSTMCell", (4, 3), ROWS, (floats(5, 3), floats(5, 3) * 2)),
    case("GRUCell", (4, 3), ROWS[0], bias=False),
    case("LSTM", (8, 3), SEQUENCE),
    case(
        "LSTM", (7, 3, 2), SIGNAL, (floats(4, 2, 3), -floats(4, 2, 3)), batch_first=True, bidirectional=True
    ),
    case("GRU", (8, 3, 2), SEQUENCE, floats(4, 3, 3), bidirectional=True, dropout=1.0),
    case("GRU", (4, 3), ROWS, bias=False, batch_first=True),
]
# These are made of ops that the cases above, and the ops' own, run on WebGPU.
ON_NUMPY = [
    case("Bilinear", (4, 4, 3), ROWS, ODDS),
    case("Embedding", (6, 3), ids(6, 4, 5), max_norm=0.5, norm_type=1.0, scale_grad_by_freq=True),
    case("EmbeddingBag", (6, 3), ids(6, 4, 5), mode="max", padding_idx=2),
    case(
        "EmbeddingBag",
        (6, 3),
        ids(6, 5),
        np.array([0, 2, 5]),
        ROWS[:, 0],
        mode="sum",
        include_last_offset=True,
    ),
    case("PairwiseDistance", (1,), ROWS, ODDS),
    case("Conv3d", (4, 2, (2, 3, 1)), VOLUME, padding="same", padding_mode="replicate"),
    case("Conv3d", (4, 2, 3), VOLUME[0], padding="same", groups=2),
    case("ConvTranspose1d", (4, 2, 2), SIGNAL, dilation=3, padding=1, output_padding=2),
    case("ConvTranspose2d", (4, 2, 3, 2), IMAGE, call={"output_size": (2, 2, 14, 11)}),
    case("ConvTranspose3d", (4, 2, 2, 2), VOLUME, bias=False),
    *(case(f"{kind}Pool3d", (2,), VOLUME) for kind in ("Max", "Avg", "AdaptiveMax", "AdaptiveAvg")),
    *(case(f"LPPool{n}d", (2, 2), BY_RANK[n]) for n in (1, 2)),
    *(case(f"MaxUnpool{n}d", (2,), floats(1, 2, *[1] * n), ids(2, 1, 2, *[1] * n)) for n in BY_RANK),
    *(case(f"ConstantPad{n}d", ((2, -1), 0.5), x) for n, x in BY_RANK.items()),
    *(
        case(f"{kind}Pad{n}d", ((1, 2) * n,), x)
        for kind in ("Zero", "Reflection", "Replication", "Circular")
        for n, x in BY_RANK.items()
    ),
    case("ReflectionPad2d", ((2, -1, -1, 1),), IMAGE),
    case("Unfold", (2,), IMAGE, stride=2),
    case("Fold", ((2, 8), 2), SIGNAL),
    case("PixelUnshuffle", (2,), IMAGE[..., :4]),
    case("ChannelShuffle", (2,), IMAGE),
    case("Upsample", (), IMAGE, scale_factor=1.3, mode="bicubic", recompute_scale_factor=True),
    case("UpsamplingNearest2d", (7,), IMAGE),
    case("UpsamplingBilinear2d", (7,), IMAGE),
    case("BatchNorm3d", (4,), VOLUME),
    case("SyncBatchNorm", (4,), SIGNAL),
    case("InstanceNorm3d", (4,), VOLUME, affine=True, track_running_stats=True),
    case("LocalResponseNorm", (3, 0.5), IMAGE),
    *(case(name, (0.0,), VOLUME) for name in ("Dropout3d", "AlphaDropout", "FeatureAlphaDropout")),
    *(
        case(name, (), IMAGE)
        for name in ("CELU", "Softsign", "Tanhshrink", "Hardshrink", "Softshrink", "Softmax2d")
    ),
    case("Softmin", (1,), ROWS),
    case("RReLU", (0.2, 0.2), ROWS),
    case("Threshold", (0.1, 2.0), ROWS),
    case("LSTM", (8, 4, 2), SEQUENCE, proj_size=3, bidirectional=True),
    case("MSELoss", (False,), ROWS, ODDS),
    case("KLDivLoss", (None, False), ROWS, ODDS),
    case("CrossEntropyLoss", (None, False, 1), ROWS, LABELS),
    case("PoissonNLLLoss", (False,), ODDS, 3 * ODDS),
    case("GaussianNLLLoss", (), ROWS, -ROWS, ODDS, reduction="none"),
    case("CTCLoss", (), SEQUENCE, np.array([1, 2, 2, 7, 3]), np.array([5, 4, 2]), np.array([3, 1, 1])),
    case("MarginRankingLoss", (0.5,), ROWS[:, 0], ROWS[:, 1], SIGNS),
    case("HingeEmbeddingLoss", (), ROWS[:, 0], SIGNS),
    case("CosineEmbeddingLoss", (), ROWS, ODDS, SIGNS),
    case("SoftMarginLoss", (), ROWS[:, 0], SIGNS),
    case("MultiLabelSoftMarginLoss", (), ROWS, ODDS),
    case("MultiMarginLoss", (), ROWS, LABELS),
    case("MultiLabelMarginLoss", (), ROWS[0], np.array([3, 0, -1, 1])),
    case("TripletMarginWithDistanceLoss", (), ROWS, ODDS, -ROWS, swap=True),
]
pytestmark = pytest.mark.filterwarnings("ignore:size_average", "ignore:Using padding='same'")


def pair(name, arguments, settings):
    return [
        getattr(each.nn, name)(*arguments, **converted(each, settings, {}, False)) for each in (pw, torch)
    ]


@pytest.mark.parametrize(("name", "arguments", "settings", "inputs", "call"), CASES)
@pytest.mark.parametrize("place", ["cpu", "webgpu"])  # the ops' own suite covers both kernel families
def test_matches_pytorch(request, place, name, arguments, settings, inputs, call):
    if place == "webgpu":
        request.getfixturevalue("webgpu")
    assert_same_module(*pair(name, arguments, settings), *inputs, **call)


@pytest.mark.parametrize(("name", "arguments", "settings", "inputs", "call"), ON_NUMPY)
def test_matches_pytorch_on_numpy(name, arguments, settings, inputs, call):
    assert_same_module(*pair(name, arguments, settings), *inputs, **call)


def test_layers_print_as_pytorchs():
    pairs = [pair(*each.values[:3]) for each in CASES + ON_NUMPY]
    found = [(repr(ours), repr(theirs).replace("NonDynamicallyQuantizable", "")) for ours, theirs in pairs]
    assert [each for each in found if each[0] != each[1]] == []


@pytest.mark.parametrize(("name", "arguments", "settings", "inputs", "call"), CASES + ON_NUMPY)
def test_matches_pytorch_in_eval_mode_after_a_training_pass(name, arguments, settings, inputs, call):
    ours, theirs = pair(name, arguments, settings)
    theirs(*converted(torch, inputs, {}), **converted(torch, call, {}))
    assert_same_module(ours.eval(), theirs.eval(), *inputs, **call)


LAYERS = sorted({each.values[0] for each in CASES + ON_NUMPY})


def test_every_layer_has_a_case():
    layers = {
        name for name in nn.__all__ if hasattr(kind := getattr(nn, name), "forward") and has_forward(kind)
    }
    composite = {"Sequential", "TransformerEncoder", "TransformerDecoder", "Transformer"}
    assert layers - {*LAYERS, *nn.lazy.__all__} == composite | {"RNNBase"}


@pytest.mark.parametrize("name", sorted({*LAYERS, "Transformer"} - {"RNN", "LSTM", "GRU", "Identity"}))
def test_arguments_have_pytorchs_names_order_and_defaults(name):
    ours, theirs = (inspect.signature(getattr(each.nn, name).__init__).parameters for each in (pw, torch))
    for position, (key, argument) in enumerate(ours.items()):
        if (key, argument.kind) == ("storage", argument.KEYWORD_ONLY):  # our own
            continue
        assert argument.default == theirs[key].default or key == "activation"
        assert argument.kind is argument.KEYWORD_ONLY or list(theirs)[position] == key


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Linear", (50, 400)),
        ("Conv2d", (8, 400, 3)),
        ("ConvTranspose1d", (8, 400, 3)),
        ("Embedding", (50, 40)),
        ("LSTM", (20, 100)),
        ("MultiheadAttention", (64, 2)),
        ("BatchNorm1d", (3,)),
        ("PReLU", (3,)),
    ],
)
def test_starts_from_pytorchs_distribution(name, arguments):
    torch.manual_seed(0)
    ours, theirs = pair(name, arguments, {})
    for key, wanted in theirs.state_dict().items():
        values, wanted = ours.state_dict()[key].numpy(), wanted.numpy()
        assert values.std() == pytest.approx(wanted.std(), rel=0.12), key
        assert values.mean() == pytest.approx(wanted.mean(), abs=0.25 * float(wanted.std())), key


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_the_whole_transformer_matches_pytorch():
    ours, theirs = pair("Transformer", (8, 2, 2, 2, 12, 0.0), {})
    future = ours.generate_square_subsequent_mask(5).numpy()
    assert np.array_equal(future, theirs.generate_square_subsequent_mask(5))
    masks = {"src_mask": floats(6, 6), "tgt_mask": future, "memory_key_padding_mask": PADDING}
    assert_same_module(ours, theirs, OTHER, SEQUENCE, **masks)


@pytest.mark.parametrize("need_weights", [True, False])
def test_attention_with_every_key_masked_is_finite(device, need_weights):
    layer, x = nn.MultiheadAttention(8, 2), pw.tensor(SEQUENCE, requires_grad=True)
    out, _ = layer(x, x, x, pw.tensor(np.arange(5) >= np.array([[5], [0], [2]])), need_weights)
    out.sum().backward()
    assert not out[:, 1].numpy().any() and out[:, 0].numpy().all()
    assert np.isfinite(x.grad.numpy()).all() and not x.grad[:, 1].numpy().any()


@pytest.mark.parametrize("is_boolean", [False, True])
def test_attention_map_gives_the_weights_of_fused_attention(is_boolean):
    query, key, mask = pw.randn(2, 3, 4), pw.randn(2, 5, 4), pw.randn(3, 5)
    mask = pw.tensor([[1, 0, 1, 1, 0], [0] * 5, [1] * 5]).bool() if is_boolean else mask
    weights = nn.functional.scaled_dot_product_attention(query, key, pw.eye(5), mask)
    np.testing.assert_allclose(nn.attention_map(query, key, mask).numpy(), weights.numpy(), atol=1e-6)


def test_prelu_resets_its_slopes():
    layer = nn.PReLU(2, init=0.5)
    nn.init.zeros_(layer.weight)
    layer.reset_parameters()
    assert layer.weight.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(("input", "target"), [(0.5, -1.0), (0.5, 255.0), (1.5, 1.0)])
def test_binary_cross_entropy_takes_only_probabilities(device, input, target):
    with pytest.raises(pw.Error, match=r"must lie in \[0, 1\]"):
        nn.BCELoss()(pw.tensor([input]), pw.tensor([target])).item()


def test_is_causal_needs_no_mask():
    layer, x = nn.MultiheadAttention(8, 2), pw.tensor(SEQUENCE)
    padding = pw.tensor(PADDING[:, :5])
    for options in ({}, {"need_weights": False}, {"key_padding_mask": padding}):
        masked = layer(x, x, x, attn_mask=pw.tensor(FUTURE), **options)[0]
        assert pw.allclose(layer(x, x, x, is_causal=True, **options)[0], masked, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(2.5, 3), "in_features must be an integer"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups=2 must divide"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), "stride of 1"),
        (lambda: nn.Dropout(1.5), "between 0 and 1"),
        (lambda: nn.MultiheadAttention(10, 3), "num_heads=3 must divide"),
        (lambda: nn.BatchNorm2d(4)(pw.tensor(SIGNAL)), r"\(N, C, H, W\), got shape \(2, 4, 7\)"),
        (lambda: nn.LSTM(3, 2)(pw.tensor(SIGNAL)), r"\(L, N, 3\)"),
        (lambda: nn.LSTM(7, 2)(pw.tensor(SIGNAL), pw.zeros(1, 4, 2)), r"a pair \(h, c\)"),
        (lambda: nn.MultiheadAttention(4, 2)(*[pw.tensor(SIGNAL)] * 3), r"query \(L, N, 4\)"),
        (
            lambda: nn.MultiheadAttention(7, 1)(*[pw.tensor(SIGNAL)] * 3, attn_mask=pw.zeros(4, 4)),
            r"\(2, 2\)",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(pw.Error, match=message):
        make()
