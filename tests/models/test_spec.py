import copy
import json

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import models, nn
from pytensor_wgpu.models import Spec
from pytensor_wgpu.models.spec import parsing, registry
from tests.nn.oracle import assert_same_module, converted, floats, ids, leaves


def layer(kind, **settings):
    return {"type": kind} | {key.removesuffix("_"): value for key, value in settings.items()}


def linear(size, **settings):
    return layer("Linear", out_features=size, **settings)


ROWS, SEQUENCE, IMAGE, TOKENS = floats(3, 4), floats(3, 6, 4), floats(3, 2, 6, 6), ids(7, 3, 5)
ATTEND = layer("MultiheadAttention", num_heads=2, is_causal=True)
EXAMPLES = {
    "mlp": ([linear(5, repeat=3), "Tanh", linear("$outputs", bias=False)], ROWS),
    "bins": ([linear(3), layer("PiecewiseLinear", bins=3, bound=0.7), linear(2)], SEQUENCE),
    "cnn": (
        [
            layer("Conv2d", out_channels=4, kernel_size=[3, 1], padding="same", frozen=True),
            layer(
                "Residual",
                repeat=2,
                layers=["BatchNorm2d", "SiLU", layer("Conv2d", out_channels=4, kernel_size=1)],
            ),
            layer("MaxPool2d", kernel_size=2),
            layer("Reshape", shape=["$outputs", -1]),
        ],
        IMAGE,
    ),
    "transformer": (
        [
            layer("Embedding", embedding_dim=4, name="tokens"),
            "PositionEmbedding",
            layer("Block", repeat=2, layers=[layer("Residual", layers=["RMSNorm", ATTEND]), "GELU"]),
            {"share": "block1", "repeat": 2},
            layer("TransformerEncoderLayer", nhead=1, dim_feedforward=6, dropout=0, is_causal=True),
            linear("$vocab", tie="tokens"),
        ],
        TOKENS,
    ),
    "gpt": ([layer("GPT", n_layer=1, n_head=2, n_embd=8, positions="rotary")], TOKENS),
    "siamese": (
        {
            "inputs": ["left", "right"],
            "layers": [
                layer("Block", name="tower", layers=[linear(3), "Tanh"]),
                {"share": "tower", "name": "twin", "from": "right"},
                layer("Multiply", from_=["tower", "twin"], repeat=2),
                layer("Concat", from_=["multiply1", "left"]),
                linear(1, name="score"),
            ],
            "outputs": ["score", "tower"],
        },
        ROWS,
        -ROWS,
    ),
    "seq2seq": (
        {
            "inputs": ["source", "target", "padding"],
            "layers": [
                layer("LSTM", name="encoder", hidden_size=3, repeat=2),
                layer("LSTM", name="decoder", hidden_size=3, from_="target", with_={"hx": "encoder[1]"}),
                layer("GRU", hidden_size=4, from_="encoder"),
                layer(
                    "MultiheadAttention",
                    num_heads=1,
                    from_=["decoder", "gru1"],
                    repeat=2,
                    with_={"key_padding_mask": "padding"},
                ),
                "Transpose",
                layer("Select", dim=2),
            ],
            "outputs": ["select1", "encoder[1][1]"],
        },
        SEQUENCE,
        floats(3, 2, 5),
        np.arange(6) >= np.array([[6], [3], [1]]),
    ),
}


def example(name):
    data, *inputs = EXAMPLES[name]
    return Spec(data).with_inputs(*inputs, outputs=2, vocab=7), inputs


def exported(spec, library):
    names = {}
    exec(spec.to_python(library), names)
    return names["Model"]()


def assert_exports_agree(spec, inputs):
    assert_same_module(spec.build(), exported(spec, "pytorch"), *inputs)
    assert_same_module(exported(spec, "pytensor_wgpu"), exported(spec, "pytorch"), *inputs)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_model_and_both_exports_agree(name):
    assert_exports_agree(*example(name))


def test_a_layer_may_have_the_name_of_a_method_that_modules_have_gained():
    methods = set(dir(nn.Module)) - parsing._TAKEN
    names = sorted(filter(parsing.NAME.fullmatch, methods))
    assert {"to_empty", "share_memory"} <= {*names}
    layers = [linear(4, name=name) for name in names]
    spec = Spec([*layers, {"share": "to_empty"}, linear(4, tie="share_memory")]).with_inputs(ROWS)
    assert_exports_agree(spec, [ROWS])

    trainer = pw.Trainer(
        Spec([layers[names.index("to_empty")], linear(2, name="share_memory")]), "xor", steps=9
    )
    trainer.fit(progress=False)
    assert trainer.losses[-1] < trainer.losses[0]
    assert {"to_empty.weight", "share_memory.bias"} <= trainer.model.state_dict().keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_summary_is_true_and_the_spec_survives_json(name):
    spec, inputs = example(name)
    again = Spec.from_json(json.dumps(spec.to_dict()))
    model, summary = copy.deepcopy(again.build()), again.summary(batch_size=3)
    assert again == spec and summary.parameters == sum(each.numel() for each in model.parameters())
    assert summary.shapes == [
        each.shape for each in leaves(pw.compile(model)(*converted(pw, inputs, {}, False)))
    ]
    assert {each.name for each in summary.nodes if each.parameters} <= dict(model.named_modules()).keys()


def test_a_list_of_layers_reads_as_a_person_would_write_it():
    spec = Spec([linear(8), "Tanh", linear(2)]).with_inputs(ROWS)
    assert spec.to_python().splitlines()[5:] == [
        "        super().__init__()",
        "        self.linear1 = nn.Linear(4, 8)",
        "        self.tanh1 = nn.Tanh()",
        "        self.linear2 = nn.Linear(8, 2)",
        "",
        "    def forward(self, x):",
        "        h = self.linear1(x)",
        "        h = self.tanh1(h)",
        "        return self.linear2(h)",
    ]
    tanh = spec.summary(batch_size=10).nodes[1]
    assert (tanh.shape, tanh.parameters, tanh.activation_bytes) == ((10, 8), 0, 320)


SMALL_ENCODERS = {  # some are frozen, since BatchNorm over three values would magnify every rounding
    "MobileNet": {"multiplier": 0.1, "width": 8, "frozen": True},
    "ResNet": {"depths": [1, 1], "channels": [4, 8], "frozen": True},
    "ViT": {"patch_size": 2, "image_size": 4, "hidden_size": 6, "depth": 1},
    "BERT": {"vocab_size": 7, "hidden_size": 12, "num_layers": 1, "intermediate_size": 8},
}
OWN_LAYERS = [
    name for name, info in models.registered_layers().items() if ".zoo" not in info.layer.__module__
]


@pytest.mark.parametrize("name", OWN_LAYERS)
def test_every_layer_works_from_its_forms_first_values(name):
    info = models.registered_layers()[name]
    entry = {key: each.default for key, each in info.arguments.items() if not each.inferred}
    entry |= {key: 0.0 for key in ("p", "dropout") if key in entry}
    entry |= {key: 8 for key in ("n_embd", "dim_feedforward") if key in entry}
    entry |= {"from": ["x", "x"]} if info.family == "merge" else {}
    rank = info.layouts[0].count(",") + 1 if info.layouts else 3
    x = (
        TOKENS
        if "vocab_size" in info.arguments or name == "Embedding"
        else {2: ROWS, 3: SEQUENCE, 4: IMAGE}[rank]
    )
    entry |= SMALL_ENCODERS.get(name, {})
    assert info.description.endswith(".") and "device" not in info.arguments
    assert_exports_agree(Spec([{"type": name} | entry]).with_inputs(x, vocab=7), [x])


def test_forms_come_from_signatures():
    arguments = models.registered_layers()["Conv2d"].arguments
    assert (arguments["padding"].kinds, arguments["padding"].choices) == (("int", "ints"), ("same", "valid"))
    assert arguments["in_channels"].inferred and arguments["out_channels"].required
    assert (arguments["bias"].kinds, arguments["bias"].default) == (("bool",), True)


def test_freezing_and_rates_multiply_through_blocks():
    inner = [linear(4, lr_factor=0.5, bias=False), linear(4, frozen=True, bias=False)]
    spec = Spec([layer("Block", layers=inner, lr_factor=0.2, repeat=1), linear(1, bias=False)]).with_inputs(
        ROWS
    )
    model = spec.build()
    wanted = {"block1.0.linear1.weight": 0.1, "block1.0.linear2.weight": 0.2, "linear1.weight": 1.0}
    assert spec.lr_factors(model) == wanted
    assert [each.requires_grad for each in model.parameters()] == [True, False, True]


def test_a_huge_model_is_summarised_without_memory_or_random_draws():
    generator = pw.manual_seed(0)
    state, before = generator.get_state().tolist(), pw.stats()
    summary = Spec([linear(10**6, bias=False, repeat=3)]).with_inputs(ROWS).summary()
    assert summary.parameters == 4 * 10**6 + 2 * 10**12 and "2,000,004,000,000" in str(summary)
    assert pw.stats().live_bytes < before.live_bytes + 1000 and generator.get_state().tolist() == state


def test_a_gpt_from_a_spec_generates_through_its_cache():
    model = example("gpt")[0].build()
    sampler = models.Sampler(model)
    plain = models.Sampler(nn.Sequential(model), 5)
    assert list(sampler.generate([1], 9, seed=0)) == list(plain.generate([1], 9, seed=0))
    assert type(sampler._decoder) is not type(plain._decoder)


def test_a_layer_from_the_zoo_loads_on_demand(monkeypatch):
    class Scale(nn.Module):
        """Multiplies by a number."""

        def __init__(self, factor: float = 2.0):
            super().__init__()
            self.factor = factor

        def forward(self, x):
            return x * self.factor

    monkeypatch.setattr(registry, "_registry", dict(registry._registry))
    monkeypatch.setattr(registry, "_load_zoo", lambda: models.register_layer(Scale, "toy"))
    spec = Spec([layer("Scale", factor=3)]).with_inputs(ROWS)
    assert spec.build()(pw.ones(1, 4)).tolist() == [[3] * 4]
    with pytest.raises(models.SpecError, match=r"'scale1'.*PyTorch has no Scale"):
        spec.to_python("pytorch")


def nested(depth):
    return [layer("Block", layers=nested(depth - 1), name="b")] if depth else ["ReLU"]


@pytest.mark.parametrize(
    ("data", "x", "node", "words"),
    [
        (["Relu"], ROWS, "relu1", "Did you mean 'ReLU'"),
        (["os.system"], ROWS, "layer1", "no layer of type"),
        (["Linear"], ROWS, "linear1", '"out_features": 16'),
        ([layer("Linear", out_feature=2)], ROWS, "linear1", "Did you mean 'out_features'"),
        ([linear("two")], ROWS, "linear1", "whole number"),
        ([linear(True)], ROWS, "linear1", "whole number"),
        ([linear(10**9)], ROWS, "linear1", "whole number"),
        ([linear(0)], ROWS, "linear1", "at least 1"),
        ([linear(2, device="cpu")], ROWS, "linear1", "no setting 'device'"),
        ([linear("$classes")], ROWS, "linear1", '"classes"'),
        ([linear(2), linear(2, in_features=5)], ROWS, "linear2", "set it to 2"),
        ([linear(2)], TOKENS, "linear1", "Embedding"),
        ([layer("Embedding", embedding_dim=2)], ROWS, "embedding1", "token ids"),
        ([layer("Dropout", p=float("nan"))], ROWS, "dropout1", "finite"),
        ([layer("Conv2d", out_channels=2, kernel_size=3)], SEQUENCE, "conv2d_1", "Reshape"),
        ([layer("MaxPool2d", kernel_size=2, repeat=4)], IMAGE, "maxpool2d_1.2", "smaller kernel_size"),
        ([layer("MultiheadAttention", num_heads=3)], SEQUENCE, "multiheadattention1", "one of 1, 2, 4."),
        ([layer("Residual", layers=[linear(3)])], ROWS, "residual1", "shapes equal"),
        ([linear(3), layer("Add", from_=["x", "linear1"])], ROWS, "add1", "shapes equal"),
        ([layer("ReLU", from_="later"), layer("ReLU", name="later")], ROWS, "relu1", "earlier"),
        ([layer("ReLU", from_=["x", "x"])], ROWS, "relu1", "takes 1"),
        ([linear(2), layer("ReLU", from_="linear1[1]")], ROWS, "relu1", "not a tensor"),
        ([linear(3), {"share": "linear1"}], ROWS, "shared1", "that 'linear1' gets"),
        ([linear(3), linear(3, tie="linear1")], ROWS, "linear2", 'remove "tie"'),
        ([layer("Mean", dim=0)], ROWS, "mean1", "lost the batch"),
        ([layer("ReLU", name="train")], ROWS, "train", "taken"),
        ([layer("ReLU", name="a = print(1) #")], ROWS, "", "cannot be a name"),
        (
            [layer("Block", repeat=1000, layers=[layer("ReLU", repeat=1000)])],
            ROWS,
            "block1",
            "more than 2000",
        ),
        (nested(20), ROWS, ".".join("b" * 9), "nested"),
        ({"format": 3, "layers": ["ReLU"]}, ROWS, "", "upgrade"),
        ([nn.ReLU()], ROWS, "", "JSON"),
        ([], ROWS, "", "no layers"),
    ],
)
def test_a_mistake_names_its_node_and_a_fix(data, x, node, words):
    with pytest.raises(models.SpecError) as caught:
        Spec(data).with_inputs(x, vocab=7).build()
    assert caught.value.node == node and words in str(caught.value) and caught.value.fix


def test_work_is_bounded_and_sound_layers_are_still_summarised(monkeypatch):
    monkeypatch.setattr("pytensor_wgpu.models.spec.inference.MAX_OPS", 500)
    with pytest.raises(models.SpecError, match="operations") as caught:
        Spec(["ReLU", layer("LSTM", hidden_size=2, num_layers=10**6)]).with_inputs(SEQUENCE).summary()
    assert [each.name for each in caught.value.checked] == ["relu1"]


@pytest.mark.parametrize("text", ["", "{", "[" * 100_000, b"\xff\x00", " " * 2**21, "9" * 5000], ids=len)
def test_broken_json_is_refused(text):
    with pytest.raises(models.SpecError):
        Spec.from_json(text)


def test_damaged_specs_build_or_are_refused_by_name():
    rng = np.random.default_rng(0)
    junk = [
        None,
        True,
        -1,
        0,
        1,
        3,
        0.5,
        "",
        "x",
        "$vocab",
        "ReLU",
        [],
        [[]],
        [1, 2],
        ["x", {}],
        {},
        {"x": []},
    ]
    refused = 0
    for attempt in range(400):
        data = place = example(list(EXAMPLES)[attempt % len(EXAMPLES)])[0].to_dict()
        while True:
            keys = list(place) if isinstance(place, dict) else range(len(place))
            key = "layers" if "layers" in keys and rng.random() < 0.7 else keys[rng.integers(len(keys))]
            if not isinstance(place[key], dict | list) or rng.random() < 0.1:
                break
            place = place[key]
        place[key] = junk[rng.integers(len(junk))]
        try:
            assert isinstance(exported(Spec(data), "pytorch"), torch.nn.Module)
        except models.SpecError:
            refused += 1
    assert 200 < refused < 400
