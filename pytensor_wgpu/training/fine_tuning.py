"""Starting from an earlier run or a pretrained model, and training all of it, a part, or a LoRA adapter."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import data as datasets
from ..data import BPETokenizer, Dataset
from ..data.sources import Source
from ..data.text.corpus import Layout
from ..data.text.datasets import TextPreprocessor
from ..errors import ArgumentError, ShapeError
from ..files import hub
from ..files.atomic import StrPath
from ..models import Spec, add_lora, freeze, registered_layers
from ..models.fine_tuning import has_lora
from ..models.pretrained import Encoder, describe, read_weights
from ..nn import Module
from ..tasks.language import as_text
from .presets import Preset
from .run import Run, model_record
from .run_files import holds_run
from .settings import Settings

_PRETRAINED = Settings(
    steps=200, batch_size=4, lr=5e-5, weight_decay=0.01, clip=1, schedule="cosine", warmup=10
)
_PRETRAINED_CONTEXT = 128  # to train on; the whole 1,024 takes several GB a batch
_LORA_LR = 1e-3  # an adapter starts from nothing
# These belong to one run: its time limit, its seed and its trainable part.
_NOT_INHERITED = ("minutes", "seed", "freeze", "lora_rank", "lora_alpha", "lora_targets")
_LENGTHS = ("block_size", "max_length")  # the arguments that follow the context


def pretrained_run(source: hub.Source) -> Run:
    """What `models.load_pretrained` reads, with its tokenizer, as a run at step 0. It touches no device."""
    files = hub.ModelFiles(source)
    description = describe(files)
    if description.family.takes != "prompts":
        raise ArgumentError(f"{files.name} is an encoder of {description.family.takes}, not a language model")
    arguments, weights = description.arguments, read_weights(files, description)
    tokenizer, context = BPETokenizer.from_pretrained(source), arguments["block_size"]
    if tokenizer.vocab_size != arguments["vocab_size"]:
        raise ArgumentError(
            f"the tokenizer of {files.name} has {tokenizer.vocab_size:,} tokens, but the model only "
            f"{arguments['vocab_size']:,}"
        )
    layers = [{"type": "GPT", "name": "gpt", **arguments}]
    spec = Spec({"layers": layers, "inputs": {"x": {"shape": [context], "dtype": "int32"}}})
    return Run(
        model=model_record(files.name, spec=spec.to_dict(), pretrained=True),
        settings=_PRETRAINED.replace(batch_size=1),
        data={
            "name": "not known",
            "task": "language",
            "hash": "",
            "origin": {"source": None, "options": {}, "seed": 0},
            "input_shape": [context],
            "output_shape": [context, tokenizer.vocab_size],
        },
        report={"steps": 0, "best_step": 0, "seconds": 0, "device": "cpu", "adapter": ""},
        validations=[],
        preprocessor=TextPreprocessor(tokenizer, context, layout=Layout()),
        weights={f"gpt.{key}": array for key, array in weights.items()},
        state=None,
    )


def run_or_pretrained(source: Run | StrPath) -> Run:
    """A run without its training state, "hf:NAME", or a pretrained model's folder."""
    if isinstance(source, Run):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"expected a run, its path, or 'hf:NAME', not a {type(source).__name__}")
    path = Path(os.path.expanduser(source))
    if str(source).startswith(hub.PREFIX) or (os.path.isfile(path / hub.CONFIG) and not holds_run(path)):
        return pretrained_run(source)
    try:
        return Run.open(source, state=False)
    except OSError as error:
        if str(source).count("/") == 1 and not os.path.exists(path.parent):
            error.add_note(f"For a model on the Hugging Face hub, write {hub.PREFIX}{source}")
        raise


def data_for(run: Run, source: Source, **options: Any) -> Dataset:
    """`data.load` with the run's tokenizer, or its columns, scaling and classes: what fine-tuning needs."""
    fitted = run.preprocessor
    if given := [name for name in ("tokenizer", "vocab_size") if options.get(name) is not None]:
        raise ArgumentError(
            f"a model that is fine-tuned keeps its tokenizer; leave out the option {given[0]}"
        )
    if run.task.predicts_tokens:
        text = as_text(fitted)
        longest = _PRETRAINED_CONTEXT if run.model.get("pretrained") else text.context
        fitted = replace(text, context=min(text.context, longest), layout=Layout())
    if run.task.reads_as != run.task.name:  # which the preprocessor cannot tell
        options.setdefault("task", run.task.name)
    return datasets.load(source, fitted=fitted, **options)


def preset_of(run: Run, changes: Mapping[str, Any]) -> Preset:
    """The settings that fine-tuning follows where it is told nothing else."""
    usual = Settings()
    settings = _PRETRAINED if run.model.get("pretrained") else run.settings
    settings = settings.replace(**{name: getattr(usual, name) for name in _NOT_INHERITED})
    if usual.replace(**changes).lora_rank and settings.optimizer != "sgd":
        settings = settings.replace(lr=max(settings.lr, _LORA_LR))
    return Preset(run.model["name"], "", [], settings.replace(steps=settings.steps or usual.steps))


def model_for(run: Run, model: Any, data: Dataset) -> Module | Spec:
    """The given module or spec, or else the run's, with tables of positions as long as the run's."""
    if isinstance(model, Preset | str):
        raise ArgumentError("fine-tuning keeps the model that it starts from, so it takes no preset")
    if model is None and run.spec is None:
        raise ArgumentError(run.missing_code("model"))
    if data.tokenizer != run.preprocessor.tokenizer:
        raise ArgumentError(
            f"{data.name!r} was not read with the tokenizer of {run.model['name']}; load it with "
            "training.data_for(run, source)"
        )
    if callable(model):
        return model
    spec = Spec(run.spec if model is None else model).to_dict()
    if run.task.predicts_tokens:
        _keep_lengths(spec["layers"], as_text(run.preprocessor).context, as_text(data.preprocessor).context)
    return Spec(spec)


def _keep_lengths(layers: list[Any], old: int, new: int) -> None:
    for place, layer in enumerate(layers):
        layers[place] = layer = {"type": layer} if isinstance(layer, str) else layer
        _keep_lengths(layer.get("layers", []), old, new)
        info = registered_layers().get(layer.get("type", ""))
        for name in (each for each in _LENGTHS if info and each in info.arguments):
            length = layer.setdefault(name, old)
            if isinstance(length, int) and new > length:
                if layer.get("positions") != "rotary":
                    raise ArgumentError(
                        f"the model has learned {length} positions, too few for a context of {new}"
                    )
                layer[name] = new


def load_encoder(model: Module, data: Dataset) -> None:
    """Gives the model's encoder the weights that the data were read for."""
    assert data.pretrained is not None and data.encoder is not None
    for module in model.modules():
        if isinstance(module, Encoder):
            module.load_state_dict(read_weights(hub.ModelFiles(data.pretrained), data.encoder))


def prepare(model: Module, settings: Settings, run: Run | None) -> None:
    """Gives the model the run's weights, and leaves trainable what the settings say."""
    if run is not None:
        try:
            run.build(model)
        except ShapeError as error:
            raise ShapeError(
                f"the model no longer fits the weights of {run.model['name']}: {error}"
            ) from None
    if settings.lora_rank and not has_lora(model):
        add_lora(model, settings.lora_rank, settings.lora_alpha, settings.lora_targets or "*")
    elif not settings.lora_rank and (settings.lora_alpha or settings.lora_targets):
        raise ArgumentError("lora_alpha and lora_targets need a lora_rank, such as 8")
    if settings.freeze:
        freeze(model, settings.freeze)
