"""`pytensor-wgpu run` treats a script as Python does, and its errors show the script's lines."""

import re

import pytest

from .running import python, run


@pytest.fixture
def script(tmp_path):
    def write(source, name="script.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source, "utf-8")
        return tmp_path / name

    return write


def files_in(traceback):
    return [(name, int(line)) for name, line in re.findall(r'File ".*?(\w+\.py)", line (\d+)', traceback)]


def test_arguments_output_and_exit_status_are_the_scripts(script, tmp_path):
    script("value = 7", "my project/beside.py")
    source = """
import atexit, pickle, sys, warnings
import beside
class Kept: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Kept())))))
print(__name__, __file__, sys.argv, sys.path[0], beside.value)
warnings.warn("mine")
sys.exit(3)
"""
    script(source, "my project/train.py")
    words = ["my project/train.py", "--device", "tpu", "--help", "--", "-m"]
    ours, theirs = run("--device", "cpu", *words, cwd=tmp_path), python(*words, cwd=tmp_path)
    assert (ours.returncode, ours.stdout, ours.stderr) == (3, theirs.stdout, theirs.stderr)


def test_a_module_runs_and_new_processes_get_this_library_too(script, tmp_path):
    source = """
import multiprocessing, torch
def work(n):
    return torch.nn.Linear.__module__.partition(".")[0], torch.ones(n).sum().item()
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(work, [2]))
"""
    script(source, "project/train.py")
    result = run("--device", "cpu", "-m", "project.train", cwd=tmp_path)
    assert result.stdout == "[('pytensor_wgpu', 2.0)]\n", result.stderr


def test_a_traceback_has_the_users_lines_and_no_others(script):
    source = """import torch
class Net(torch.nn.Module):
    def forward(self, x):
        return torch.nn.Linear(3, 2)(x)
try:
    Net()(torch.ones(4))
except RuntimeError:
    torch.ones(2).no_such_method()
"""
    result = run("--device", "cpu", script(source))
    assert result.returncode == 1
    assert files_in(result.stderr) == [("script.py", 6), ("script.py", 4), ("script.py", 8)]
    assert "has no torch.Tensor.no_such_method" in result.stderr


def test_a_bad_index_on_webgpu_fails_a_script_that_never_reads(script, webgpu):
    source = "import torch\nrows = torch.ones(3)[torch.arange(5)]\n"
    result = run("--device", "webgpu", script(source))
    assert result.returncode == 1
    assert "out of range" in result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [([], "name the script"), (["absent.py"], "no file absent.py"), (["a.ipynb"], "notebook")],
)
def test_what_is_not_a_script_is_refused(words, cause, script, tmp_path, capsys, monkeypatch):
    from pytensor_wgpu.cli import main

    monkeypatch.chdir(script("{}", "a.ipynb").parent)
    assert main(["run", *words]) == 2
    assert cause in capsys.readouterr().err
