"""Train a model, or go on with a run."""

from __future__ import annotations

import argparse
import dataclasses
import math
import os
import re
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from itertools import count
from pathlib import Path
from typing import Any

from .. import data as datasets
from ..backends.webgpu.opening import list_adapters
from ..core.generator import manual_seed
from ..data import Options
from ..errors import ArgumentError
from ..models import Spec
from ..training import EXAMPLES, PRESETS, Run, Settings, TensorBoard, Trainer, default_preset
from ..training.assembly import read
from ..training.fine_tuning import opened
from ..training.presets import preset_named
from ..training.reporting import scores_in_words, scores_on_examples
from ..training.run_files import check_free, holds_run, is_zip, make_folder
from ..training.settings import ADJUSTABLE
from . import arguments, python_models
from .choices import Choices, edited
from .recovery import RecoveringFit
from .terminal import aligned, breakdown, encoder_tip, for_shell, say, show, show_json
from .tuning import tuning_once

# fmt: off
SETTING_FLAGS = [
    "steps", "patience", "minutes", "seed", "lr", "batch_size", "accumulate", "optimizer", "precision",
    "checkpoint_every", "unfreeze", "freeze", "lora_rank", "weights", "augment",
]
# fmt: on
_PROFILED_STEP = 3  # from the start: some drivers finish compiling a shader on its first use
_FEW_TO_SCORE = 10  # with fewer validation examples, one mistake decides the loss
_METAVARS = {int: "N", float: "X", str: "NAMES"}

Described = tuple[Any, dict[str, Any]]  # a model as `Trainer` takes it, and what its run says of it

_CURES = ("batch_size", "accumulate", "clip", "precision")  # for a lack of memory, and for divergence


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("data and model")
    what.add_argument("--data", metavar="NAME|PATH", help="a built-in set, or text, a table or images")
    what.add_argument("--target", metavar="COL", help="the column to predict")
    what.add_argument("--val", metavar="PATH", help="validation data, in place of a share held out")
    what.add_argument("--tokenizer", metavar="NAME", help="char, bpe, gpt2, or a tokenizer's folder")
    what.add_argument("--preset", metavar="NAME", help="see below; by default the data picks a model")
    what.add_argument("--example", metavar="FAMILY", help="see below: a model from the zoo, with its data")
    what.add_argument("--model", metavar="SPEC", help="a JSON spec's file, or FILE.py:CLASS")
    what.add_argument(
        "--init", metavar="RUN|hf:NAME", help="start from a run, a language model or an encoder"
    )
    arguments.add_base(what)

    how = parser.add_argument_group("training")
    rules = {each.name: each.metadata for each in dataclasses.fields(Settings)}
    for name in SETTING_FLAGS:
        shown = "|".join(rules[name].get("choices", [_METAVARS[rules[name]["kind"]]]))
        shown += {"unfreeze": "|all", "lora_rank": "|none"}.get(name, "")
        how.add_argument(f"--{name.replace('_', '-')}", metavar=shown, help=rules[name]["help"])
    arguments.add_set(how, "any setting, data option or model.ARGUMENT")
    how.add_argument("--config", metavar="FILE", help="the same keys, and the flags' names, in TOML or JSON")
    arguments.add_device(how)
    how.add_argument("--tune", action="store_true", help="find this GPU's fastest tiles after the first step")

    where = parser.add_argument_group("the run")
    where.add_argument("--out", metavar="RUN", help="a folder or a .zip; by default a new folder under runs/")
    where.add_argument("--overwrite", action="store_true", help="replace a run, or --profile's file")
    where.add_argument(
        "--resume", metavar="RUN", type=os.path.expanduser, help="go on from a run's last checkpoint"
    )
    where.add_argument("--tensorboard", metavar="FOLDER", help="also write the metrics for TensorBoard")
    about_profile = "time one step by kernel and by layer, and save that as a Chrome trace"
    where.add_argument(
        "--profile", nargs="?", const="", metavar="FILE", type=os.path.expanduser, help=about_profile
    )
    arguments.add_json(where)
    parser.epilog = "presets:\n" + aligned(((each.name, each.description) for each in PRESETS.values()), "  ")
    parser.epilog += "\n\nexamples:\n" + aligned(((x.name, x.description) for x in EXAMPLES.values()), "  ")
    parser.epilog += "\n\nbuilt-in data:\n" + aligned(
        ((x.name, x.description) for x in datasets.catalog()), "  "
    )


def run(args: argparse.Namespace) -> None:
    choices = Choices.of(args)
    if args.profile:
        for data in (choices.places.get("data"), choices.options.get("val_file")):
            arguments.expect_apart(args.profile, run=args.resume or choices.places.get("out"), data=data)
        if not args.overwrite:
            arguments.expect_replaceable(args.profile, "traces")

    def begin() -> tuple[Trainer, str]:
        is_new = args.resume is None
        begun = start(choices, args.overwrite) if is_new else resume(args.resume, choices, args.overwrite)
        _introduce(*begun)
        return begun

    def fit(trainer: Trainer) -> dict[str, Any]:
        if args.profile is not None and (last := trainer.settings.steps or math.inf) > trainer.step:
            trainer.profile_step(int(min(trainer.step + _PROFILED_STEP, last)))
        with nullcontext() if args.tensorboard is None else TensorBoard(args.tensorboard) as board:
            return trainer.fit(on_update=tuning_once(trainer, board) if args.tune else board)

    fitting = RecoveringFit(args, choices)
    try:
        with redirect_stdout(sys.stderr):  # a user's model may print
            trainer, report = fitting.run(begin, fit)
    except BaseException as error:
        if fitting.out and fitting.saved_step is not None:
            error.add_note(f"Step {fitting.saved_step} is saved. To go on: {_resume_command(fitting.out)}")
        elif fitting.out and args.resume is None and "out" not in choices.places:
            with suppress(OSError):
                os.rmdir(fitting.out)
        raise
    out = str(fitting.out)
    if args.profile is not None:
        report |= _profile(trainer, args.profile, out)
    _conclude(trainer, report, out)
    if args.json:
        show_json(report | {"run": out})
    else:
        show(_outcome(report))


def _introduce(trainer: Trainer, out: str) -> None:
    data, report, settings = trainer.data, trainer.report(), trainer.settings
    for warning in data.warnings:
        say(f"warning: {warning}")
    if not trainer.step and (tip := encoder_tip(data.details)):
        say(tip)
    length = f"{settings.steps:,} steps" if settings.steps else "steps"
    length = "at most " * bool(settings.steps and settings.patience) + length
    length += f" of {settings.batch_size * settings.accumulate} examples"
    length += f", for {settings.minutes:g} minutes at most" if settings.minutes else ""
    sizes = f"{len(data.train):,} to train on, {report.get('held_out', len(data.validation)):,} held out"
    learning = (
        f", of which {report['learning_parameters']:,} learn" if "learning_parameters" in report else ""
    )
    lines = [
        ("data", f"{data.name}: {data.task}, {sizes}"),
        ("model", f"{report['model']}, {report['parameters']:,} parameters{learning}"),
        *[("encoder", _encoder_in_words(report, settings)) for _ in report.keys() & {"encoder"}],
        *[("adapter", _adapter_in_words(report, settings)) for _ in report.keys() & {"weight_format"}],
        ("device", "CPU (NumPy)" if report["device"] == "cpu" else f"WebGPU ({report['adapter']})"),
        ("plan", length + (f", from step {trainer.step:,}" if trainer.step else "")),
        ("run", out),
    ]
    say(aligned(lines))


def _encoder_in_words(report: dict[str, Any], settings: Settings) -> str:
    learning, blocks = report["learning_blocks"], report["encoder_blocks"]
    if not learning:
        return f"{report['encoder']}, frozen"
    how = f"LoRA of rank {settings.lora_rank} in " if settings.lora_rank else ""
    start = f" after step {settings.unfreeze_after:,}" if settings.unfreeze_after else ""
    rest = "; the others are frozen" * (learning < blocks)
    return f"{report['encoder']}, training {how}{learning} of its {blocks} blocks{start}{rest}"


def _adapter_in_words(report: dict[str, Any], settings: Settings) -> str:
    kept = "names" if "base" in report else "holds"
    return (
        f"LoRA of rank {settings.lora_rank}, on frozen {report['weight_format']} weights that the run {kept}"
    )


def _profile(trainer: Trainer, path: str, out: str) -> dict[str, Any]:
    if (profile := trainer.profile) is None:
        say("warning: too few steps were taken to profile one")
        return {}
    say(f"\n{profile.table('kernel')}\n\n{profile.table('layer')}\n")
    path = path or (f"{out[:-4]}-trace.json" if is_zip(out) else os.path.join(out, "trace.json"))
    arguments.write_result(path, "traces", profile.chrome_trace().encode())
    say(f"The trace is in {path}, for chrome://tracing or ui.perfetto.dev.")
    kernels = [{"name": each.name, "layer": each.layer, "ms": each.ms} for each in profile.kernels()]
    return {"profile": kernels, "trace": path}


def _conclude(trainer: Trainer, report: dict[str, Any], out: str) -> None:
    for warning in report["warnings"]:
        if warning not in trainer.data.warnings:
            say(f"warning: {warning}")
    if factor := report.get("decay_factor"):
        say(f"Cross-validation set the head's weight decay to {factor * trainer.settings.weight_decay:.2g}.")
    if report["skipped_steps"]:
        say(f"warning: {report['skipped_steps']:,} steps were not finite, and changed nothing")
    is_far_worse = (report["val_loss"] or 0) > 2 * report["baseline"]["loss"]
    planned, learned = (
        report["planned_steps"],
        report.get("val_exact_match") if "held_out" in report else None,
    )
    if learned is not None and learned < 1 and report["steps"] == planned:
        say(f"Not every reply is learned yet. To train on: {_resume_command(out)} --steps {2 * planned}")
    elif is_far_worse and report["steps"] >= 100 and not report.get("val_by_generating"):
        advice = "A lower --lr or fewer --steps may help."
        if len(trainer.data.validation) < _FEW_TO_SCORE:
            advice = "So few validation examples say little, though. More data would help."
        say(f"warning: the model does far worse than the baseline. {advice}")
    if report["stopped_early"] and learned == 1:
        say(f"Done at step {report['steps']:,}: every reply is learned.")
    elif report["stopped_early"]:
        say(
            f"Stopped early, at step {report['steps']:,}: the validation loss has not improved since step "
            f"{report['best_step']:,}. To train on all the same: {_resume_command(out)} "
            f"--steps {planned or 2 * report['steps']}"
        )
    if report["steps"] < (planned or 0) and not report["stopped_early"]:
        say(f"Time is up. To go on: {_resume_command(out)}")
    else:
        is_chat = getattr(trainer.data.preprocessor, "chat", False)
        usage = "chat {run}" if is_chat else trainer.objective.task.usage
        say(f"Saved. To use it: pytensor-wgpu {usage.format(run=for_shell(out))}")


def _resume_command(out: str) -> str:
    return f"pytensor-wgpu train --resume {for_shell(out)}"


def _outcome(report: dict[str, Any]) -> str:
    baseline = report["baseline"]
    lines = [
        ("training", scores_in_words(report, "train_") + f" after {report['steps']:,} steps"),
        ("validation", scores_on_examples(report, "val_")),
    ]
    if "held_out" in report and "val_exact_match" in report:
        count, scores = report["val_examples"], scores_in_words(report, "val_")
        learned = (
            f"{round(report['val_exact_match'] * count):,} of {count:,} examples word for word ({scores})"
        )
        return aligned([lines[0], ("learned", learned)])
    if report["best_step"] < report["steps"]:
        lines[1:] = [
            ("validation", f"{lines[1][1]}, at step {report['best_step']:,} (the best, which is used)"),
            ("last", f"{scores_on_examples(report, 'last_val_')}, at step {report['last_val_step']:,}"),
        ]
    lines.append(("baseline", f"{scores_on_examples(baseline)} ({baseline['name']})"))
    return "\n\n".join(filter(None, [aligned(lines), breakdown(report, "val_", baseline)]))


def start(choices: Choices, overwrite: bool) -> tuple[Trainer, str]:
    """A new trainer, and where its run is saved. Quick checks come before the data is read."""
    places, seed = choices.places, Settings(seed=choices.settings.get("seed", 0)).seed
    if "data" not in places:
        raise ArgumentError("say what to train on, with --data NAME or --data PATH; or use --resume RUN")
    if "out" in places:
        check_free(Path(places["out"]), overwrite)
    preset = preset_named(places["preset"]) if "preset" in places else EXAMPLES.get(places.get("example", ""))
    source = places.get("model")
    spec = Spec.from_file(source) if source and not python_models.is_python(source) else None
    arguments.use_device(places.get("device"), places.get("adapter"))
    init, encoder = opened(places.get("init"), places.get("base"))
    defaults = preset.data if preset else {} if source else None
    data = read(places["data"], defaults, init, encoder, seed=seed, **choices.options)

    if init is not None and (init.spec is None or source is None):
        model, about = _model_of_run(init, source, choices.model)
    elif spec is not None:
        model = _edited_spec(spec.to_dict(), choices.model)
        about = {"name": os.path.basename(places["model"])}
    elif source is not None:
        model, about = _python_model(source, data, seed, choices.model)
    else:
        preset = preset or default_preset(data)
        model, about = dataclasses.replace(preset, layers=edited(preset.layers, choices.model)), {}

    out = places.get("out") or _new_folder(data.name)
    try:
        trainer = Trainer(model, data, init=init or encoder, out=out, overwrite=overwrite, **choices.settings)
    except BaseException:
        if "out" not in places:
            os.rmdir(out)
        raise
    trainer.about_model.update(about)
    return trainer, out


def _edited_spec(spec: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return spec | {"layers": edited(spec["layers"], changes)}


def _model_of_run(init: Run, source: str | None, changes: dict[str, Any]) -> Described:
    if init.spec is not None:
        return _edited_spec(init.model["spec"], changes), {}
    about: dict[str, Any] = {key: init.model[key] for key in ("source", "checksum") if key in init.model}
    about["arguments"] = init.model["arguments"] | changes
    model = python_models.model_of(dataclasses.replace(init, model=init.model | about), source)
    return model, about | (python_models.named(source) if source else {})


def _python_model(source: str, data: datasets.Dataset, seed: int, changes: dict[str, Any]) -> Described:
    about = python_models.named(source)
    factory = python_models.load_class(about["source"])
    given = python_models.sizes_for(factory, data) | changes
    manual_seed(seed)
    return python_models.instance(factory, given), about | {"arguments": given}


def _new_folder(data_name: str) -> str:
    """Makes a folder under runs/ at once, so that two commands never choose the same."""
    stem = re.sub(r"[^\w-]+", "-", Path(data_name).stem)[:60].strip("-") or "run"
    make_folder(Path("runs"))
    for number in count(1):
        folder = os.path.join("runs", stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            os.mkdir(folder)
            break
    return folder


def resume(path: str, choices: Choices, overwrite: bool) -> tuple[Trainer, str]:
    """A trainer at the run's last checkpoint, and where the run is saved from here on."""
    places, saved = choices.places, Run.open(path, base=choices.places.get("base"))
    options = Options.from_dict(choices.options).to_dict()
    if "val_file" in options:  # it may have moved; its content is checked with the rest
        saved.data["origin"]["options"]["val_file"] = options["val_file"]
    _check_same_run(saved, choices, options)
    if saved.settings.steps is not None:
        choices.settings.setdefault("minutes", None)  # it bounded one sitting, and this one goes to the end

    device, adapter = places.get("device"), places.get("adapter")
    if not (device or adapter or os.environ.get("PYTENSOR_WGPU_DEVICE")):
        device, adapter = _same_device(saved)
    arguments.use_device(device, adapter)
    out = places.get("out", path)
    trainer = Trainer.resume(
        saved,
        places.get("data"),
        model=python_models.model_of(saved, places.get("model")),
        out=out,
        overwrite=overwrite or (holds_run(out) and os.path.samefile(out, path)),
        **choices.settings,
    )
    if "model" in places:
        trainer.about_model.update(python_models.named(places["model"]))
    earlier = saved.report["adapter"], saved.report.get("kernels", trainer.device.kernels)
    if earlier != (trainer.device.adapter, trainer.device.kernels):
        place = " with ".join(str(part) for part in earlier if part)
        say(f"This run comes from {place}, so its last digits may differ here.")
    return trainer, out


def _check_same_run(saved: Run, choices: Choices, options: dict[str, object]) -> None:
    wanted, kept = saved.settings.replace(**choices.settings).to_dict(), saved.settings.to_dict()
    fixed = [name for name in kept if wanted[name] != kept[name] and name not in (*ADJUSTABLE, *_CURES)]
    fixed += [key for key, x in options.items() if x != saved.data["origin"]["options"].get(key)]
    named = choices.places.get("preset") or choices.places.get("example", saved.model["name"])
    if named != saved.model["name"] or choices.model or "init" in choices.places:
        fixed.append("the model")
    if fixed:
        how = " from its weights, with --data PATH --init RUN" * bool({"unfreeze", "lora_rank"} & {*fixed})
        raise ArgumentError(f"{', '.join(fixed)} cannot change when a run goes on; start a new one{how}")


def _same_device(saved: Run) -> tuple[str | None, str | None]:
    if saved.report["device"] == "cpu":
        return "cpu", None
    adapter = saved.report["adapter"]
    return ("webgpu", adapter) if any(each.name == adapter for each in list_adapters()) else (None, None)
