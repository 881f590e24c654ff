"""The command `keyreduce`, as far as it needs no model package."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import keyreduce
import pytest
import torch
from keyreduce.cli import main
from support.frozen import STORED
from support.processes import TOOLS
from support.tracing import script

pytestmark = pytest.mark.no_kernels
RUN = sys.executable, "-m", "keyreduce", "run"


def error_of(capsys, *arguments):
    assert main(list(map(str, arguments))) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    (line,) = printed.err.splitlines()
    assert line.startswith(f"keyreduce {arguments[0]}: error: ")
    return line


def test_the_installed_script_describes_the_build():
    printed = subprocess.check_output([Path(sys.prefix, "bin/keyreduce"), "info"], text=True)
    rows = dict(map(str.strip, line.split("  ", 1)) for line in printed.splitlines())
    assert rows["keyreduce"] == keyreduce.__version__
    assert rows["instruction set"] == keyreduce.build_info().cpu_instruction_set
    assert {"torch", "threads", "CUDA", "sevenn"} < set(rows)


def test_info_describes_a_file(capsys):
    assert main(["info", str(STORED)]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "elements H C O Si cutoff 4 dtype float32" in words


def test_info_on_other_files(capsys, tmp_path):
    assert "No such file" in error_of(capsys, "info", tmp_path / "absent")
    torch.save({}, tmp_path / "a.pth")
    assert "`keyreduce freeze` converts" in error_of(capsys, "info", tmp_path / "a.pth")
    (tmp_path / "a.safetensors").write_bytes(STORED.read_bytes()[:-1] + b"\x01")
    assert "checksum" in error_of(capsys, "info", tmp_path / "a.safetensors")


def test_the_help_of_freeze_says_what_runs_code(capsys):
    with pytest.raises(SystemExit):
        main(["freeze", "--help"])
    words = " ".join(capsys.readouterr().out.split())
    assert "checkpoint runs its pickle" in words
    assert "opening it runs nothing" in words


class _LeavesAMark:
    def __reduce__(self):
        return open, ("mark", "w")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "is no file"),
        (lambda path: path.write_text("3\n\nH 0 0 0"), "damaged or no model"),
        (lambda path: path.write_bytes(STORED.read_bytes()), "frozen already"),
        (lambda path: torch.save(_LeavesAMark(), path), "holds no model that is known"),
        (lambda path: script(torch.nn.ReLU()).save(path), "is compiled"),
        (
            lambda path: torch.save(dict.fromkeys(["model", "optimizer", "lr_scheduler"]), path),
            "Give the .model",
        ),
    ],
)
def test_freeze_says_what_to_give_and_keeps_the_output(
    write, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write(Path("model"))
    Path("out").write_bytes(STORED.read_bytes())
    assert message in error_of(capsys, "freeze", "model", "out")
    assert Path("out").read_bytes() == STORED.read_bytes()
    assert set(os.listdir()) <= {"model", "out"}


def test_freeze_names_the_package_to_install(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sevenn", None)
    assert "pip install sevenn" in error_of(capsys, "freeze", "7net-0", tmp_path / "out")


def test_freeze_checks_its_output_first(capsys, tmp_path):
    for name in "a.pth", "b.pth":
        torch.save({}, tmp_path / name)
    (tmp_path / "train.xyz").write_text("1\n\nH 0 0 0\n")
    for output, message in [
        ("absent/out", "does not exist"),
        (".", "no ordinary file"),
        ("a.pth", "is the model itself"),
        ("b.pth", "is no frozen potential"),
        ("train.xyz", "is no frozen potential"),
    ]:
        assert message in error_of(capsys, "freeze", tmp_path / "a.pth", tmp_path / output)


def test_run_refuses_what_it_cannot_start(capsys):
    assert "name a command" in error_of(capsys, "run")
    assert "no program on PATH" in error_of(capsys, "run", "no-such-program")
    for options in ["-uI"], ["-W", "ignore", "-E"]:
        assert "Leave that option out" in error_of(capsys, "run", sys.executable, *options, "a.py")


def test_run_passes_arguments_input_and_the_status_through(tmp_path):
    """The user's own `sitecustomize` still runs, and a process without a model imports no torch."""
    (tmp_path / "sitecustomize.py").write_text("marker = 'own'")
    code = (
        "import sys, sitecustomize\n"
        "print(sys.argv[1:], input(), sitecustomize.marker, 'torch' in sys.modules)\n"
        "sys.exit(42)"
    )
    arguments = ["--tabulate", "--", "-h", "a b", "$HOME", "", "'#"]
    process = subprocess.run(
        [*RUN, "python", "-c", code, *arguments],
        input="typed",
        env=TOOLS | {"PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (process.returncode, process.stdout) == (42, f"{arguments} typed own False\n")
    (warning,) = process.stderr.splitlines()
    assert warning.startswith("keyreduce run: warning: nothing was accelerated")
    assert list(tmp_path.glob("keyreduce*")) == []


def test_run_becomes_the_command_so_that_signals_reach_it():
    command = "sh", "-c", "echo $$; exec sleep 60"
    with subprocess.Popen([*RUN, *command], stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        # Python ignores this signal, and its children must not inherit that.
        process.send_signal(signal.SIGPIPE)
        assert process.wait() == -signal.SIGPIPE
