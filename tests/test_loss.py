"""Nothing is lost, left running, or let loose on a terminal or a spreadsheet."""

import csv
import io
import os
import shutil
import signal
import subprocess
import sys
import time

import brute
import psutil
import pytest
import samples
from searching import search

import tersest
from tersest.cli import measures
from tersest.files import read_text, written
from tersest.models.meter import Exhausted
from tersest.page import write_csv
from tersest.session.signals import stopping_on_signals
from tersest.targets.isolated import CheckTimeout
from tersest.targets.pattern import Pattern, PatternTree
from tersest.targets.programs import Command, split_command

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and links")
FILES = {
    "texts.csv": "text\ncc\n",
    "controls.csv": "text\nab\n",
    "texts/one.txt": "cc",
    "pairs.csv": "query,answer\na,b\nb,a\nc,a\n",
    "prompt.txt": "a b c",
    "chat.json": '[{"role": "user", "content": "{prompt}"}]',
    "schema.json": "{}",
    "check.bash": "exit 0",
    "checks.py": "def fine(text): return True",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, folder):
    """A user's folder, with a finished audit in it."""
    home = tmp_path_factory.mktemp("project")
    (home / "texts").mkdir()
    for name, text in FILES.items():
        (home / name).write_text(text)
    shutil.copytree(folder, home / "model")
    inputs = {"controls": home / "controls.csv", "messages": home / "chat.json", "model": home / "model"}
    tersest.audit(home / "texts.csv", **inputs, budget=30, run=home / "run")
    (home / "soft").symlink_to("controls.csv")
    (home / "hard").hardlink_to(home / "pairs.csv")
    (home / "store").symlink_to("run/run.sqlite-wal")
    (home / "theory.json").symlink_to("model/config.json")
    return home


def contents(home):
    return {
        path: path.read_bytes() for path in home.rglob("*") if path.is_file() and ".sqlite-" not in path.name
    }


@posix
@pytest.mark.parametrize(
    "line",
    [
        "report run --csv texts.csv",
        "report run --csv soft",
        "report run -o chat.json",
        "report run -o model/tokenizer.json",
        "report run -o run/run.sqlite",
        "report run -o run/nuclei.sqlite",
        "report run -o run/run.inputs",
        "report run --csv store",
        "report run --csv run/report.html",
        "report run -o ATLAS",
        "audit texts.csv --controls controls.csv --summary soft",
        "audit texts --summary texts/one.txt",
        "audit texts.csv --summary new --export-pairs ./new",
        "audit texts.csv -m model --summary model/model.safetensors",
        "audit texts.csv --summary run/run.sqlite-shm",
        "fit pairs.csv -o hard",
        "fit pairs.csv --messages chat.json -o chat.json",
        "fit pairs.csv --json-schema schema.json -o schema.json",
        "fit pairs.csv --command 'bash -e check.bash' -o check.bash",
        "fit pairs.csv --function checks:fine -o checks.py",
        "fit pairs.csv --function checks.py:fine -o checks.py",
        "shrink prompt.txt --data pairs.csv -o prompt.txt",
        "diagnose pairs.csv --prompt-file prompt.txt -o prompt.txt",
        "study theory",
    ],
)
def test_no_output_replaces_an_input_a_store_or_another_output(run, project, cache, monkeypatch, line):
    monkeypatch.chdir(project)
    before = contents(project)
    outcome = run(*(word.replace("ATLAS", str(cache / "atlas.sqlite")) for word in split_command(line)))
    assert (outcome.exit_code, "cannot be overwritten" in outcome.stderr) == (2, True)
    assert contents(project) == before


@posix
def test_a_report_knows_a_moved_input_by_its_name_and_replaces_its_own_files(project, tmp_path):
    shutil.copytree(project / "run", tmp_path / "run")
    (tmp_path / "run" / "run.inputs").unlink()  # as in a run of the first release
    shutil.copy(project / "texts.csv", tmp_path)
    with pytest.raises(tersest.InputError, match="the run's input"):
        tersest.report(tmp_path / "run", csv=tmp_path / "texts.csv")
    for _ in range(2):
        tersest.report(
            tmp_path / "run", csv=tmp_path / "run" / "texts.csv", output=project / "model" / "a.html"
        )


@posix
def test_a_file_is_replaced_whole_or_not_at_all_and_stays_private(tmp_path):
    (path := tmp_path / "out").write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), written(path) as file:
        file.write("half")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    with written(path) as file:
        file.write("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@posix
def test_an_output_to_a_redirected_stdout_joins_what_was_printed(capfd):
    os.write(1, b"one ")
    with written("/dev/stdout") as file:
        file.write("two")
    assert capfd.readouterr().out == "one two"


def running(pids):
    found = []
    for pid in pids:
        try:
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            continue
    return found


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def hanging_check(folder):
    """It starts a child in its group and one outside it, says who they all are, and waits."""
    lines = ["sleep 90 & a=$!", "set -m", "sleep 90 & b=$!", f"echo $$ $a $b >{folder}/pids", "wait"]
    (folder / "check").write_text("\n".join(lines))
    (folder / "pids").touch()
    return f"bash {folder}/check", lambda: list(map(int, (folder / "pids").read_text().split()))


@posix
def test_sigkill_leaves_no_check_running(tmp_path):
    command, pids = hanging_check(tmp_path)
    code = (
        "import sys, threading\n"
        "from tersest.targets import isolated, pattern, programs\n"
        "wait = isolated.CheckTimeout(90)\n"
        "threading.Thread(target=pattern.Pattern('(a+)+(?=b)', wait).check, args=['a' * 60]).start()\n"
        "programs.Command(sys.argv[1], wait).check('')"
    )
    with subprocess.Popen([sys.executable, "-c", code, command]) as process:
        try:
            assert wait_for(pids)
            children = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        finally:
            process.kill()
    assert set(pids()) < set(children)
    assert wait_for(lambda: not running(children))


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_during_a_check_saves_the_run_and_ends_the_check(tmp_path, name):
    command, pids = hanging_check(tmp_path)
    usual = signal.signal(number := getattr(signal, name), signal.SIG_DFL)

    def terminate(now):
        if running(pids()):
            signal.raise_signal(number)

    try:
        with pytest.raises(tersest.Interrupted):
            search(brute.world(), command=command, run=tmp_path / "run", progress=terminate)
    finally:
        signal.signal(number, usual)
    assert wait_for(lambda: not running(pids()))
    assert tersest.report(tmp_path / "run").page


def test_sigterm_interrupts_a_command_that_has_no_run(run, monkeypatch):
    monkeypatch.setattr(measures, "space", lambda **_: signal.raise_signal(signal.SIGTERM))
    assert run("space").exit_code == 130


def test_an_echo_of_the_signal_does_not_stop_the_saving(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    with stopping_on_signals():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)


@posix
def test_the_time_limit_ends_a_check_that_is_under_way(tmp_path):
    command, pids = hanging_check(tmp_path)

    def out_of_time():
        if pids():
            raise Exhausted

    with pytest.raises(Exhausted):
        Command(command, CheckTimeout(60, out_of_time)).check("")
    assert wait_for(lambda: not running(pids()))


def test_nested_repeats_take_a_bounded_number_of_steps_or_are_refused():
    assert PatternTree("^" + "(?:" * 30 + "a?" + "){1,9}a?" * 30 + "b").viable("a" * 100)
    assert not PatternTree("^(((a?){99}){99}){99}b").viable("aac")
    with pytest.raises(tersest.InputError, match="Lower the counts"):
        Pattern("(((a?){999}){999}){999}", CheckTimeout())


@posix
def test_a_closed_pipe_is_quiet_and_changes_no_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tersest", "atlas", "--json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    "line",
    ["X", "--X", "find a X", "find --X", "find a --budget X", "find a --match X", "find --file X", "study X"],
)
def test_no_error_holds_a_control_character(run, line):
    outcome = run(*(word.replace("X", "a\x1b]0;b\x07\x9b\r\nc") for word in line.split()))
    assert outcome.exit_code == 2
    assert outcome.stderr.replace("\n", "").isprintable() and "\nc" not in outcome.stderr


def test_nor_does_a_traceback(run, monkeypatch):
    def fail(**_):
        raise RuntimeError("\x07")

    monkeypatch.setattr(measures, "space", fail)
    monkeypatch.setenv("TERSEST_TRACEBACK", "1")
    outcome = run("space")
    assert (outcome.exit_code, outcome.stderr.splitlines()[-1]) == (3, "RuntimeError: \\x07")


@pytest.mark.parametrize("text", ["a;=1+1", 'a, b;"@A1"', "a\t+1", "a\n=1", "a| -A1", ";=1"])
def test_a_cell_stays_text_whatever_the_separator(text):
    write_csv(
        [samples.audit([samples.row(1, samples.search(text, text), columns={text: text})])],
        out := io.StringIO(),
    )
    for separator in ",;|\t":
        cells = [cell for row in csv.reader(io.StringIO(out.getvalue()), delimiter=separator) for cell in row]
        assert all(cell[1:2].isdigit() for cell in cells if cell.lstrip().startswith("-"))
        assert not any(cell.lstrip().startswith(("=", "+", "@")) for cell in cells)


@pytest.mark.parametrize(
    ("command", "windows", "words"),
    [
        (r"C:\Python\python.exe C:\my\.checks\a.py", False, [r"C:\Python\python.exe", r"C:\my\.checks\a.py"]),
        (r'py checks\a.py "C:\My files\b"', False, ["py", r"checks\a.py", r"C:\My files\b"]),
        (r"grep a\ b \$ '\d'", False, ["grep", "a b", "$", r"\d"]),
        (
            r'..\..\a.exe \\host\share "C:\My files\"',
            True,
            [r"..\..\a.exe", r"\\host\share", "C:\\My files\\"],
        ),
    ],
)
def test_a_windows_path_keeps_its_backslashes(command, windows, words):
    assert split_command(command, windows) == words


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["x → y", "✅ Done", "√2", "Ã©"])
def test_unicode_is_read_as_it_was_written(tmp_path, monkeypatch, text, encoding):
    (tmp_path / "t").write_text(text, encoding)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode(encoding))))
    assert read_text(tmp_path / "t") == read_text("-") == text
