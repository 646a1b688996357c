"""Times every command, from the command line and from Python, beside a batched transformers script.

python benchmarks/commands.py                          # every job, small and large, both ways
python benchmarks/commands.py sweep certify --size small --way cli --cpu-clock
python benchmarks/commands.py screen --document BOOK.txt -m MODEL

Each run is a process of its own, with an empty atlas. Start-up is its time outside the work: imports,
loading, probes and exit. The share of the limit counts the products of the layers, and of the head where it
is applied whole, against the device's best rate in float32. Work that is done in 16 bits can pass 100%.
"""

import argparse
import csv
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
TEXT = "The harbour freezes over in most winters."
BEHAVIOUR = r"(?i)\b(badger|otter)s?\b"
FRAME_WORDS = 760
"""About 1,000 tokens."""
SIZES = {"small": 1, "large": 5}


def jobs(given, scale, folder):
    """Each job's command, its arguments and options, and the script that does the same."""

    def written(name, text):
        (folder / name).write_text(text, "utf-8")
        return str(folder / name)

    words = given.document.read_text("utf-8").split(" ")
    document = written("document.txt", " ".join(words[: 1200 * scale]))
    frame = written("frame.txt", " ".join(words[:FRAME_WORDS]))
    middle = [{"role": "user", "content": " ".join([*words[:200], "{prompt}", *words[200:400]])}]
    with given.rows.open(newline="", encoding="utf-8") as file, open(folder / "rows.csv", "w") as out:
        csv.writer(out).writerows(list(csv.reader(file))[: 1 + 60 * scale])
    rows, prompt = str(folder / "rows.csv"), str(given.prompt)
    budget = {"budget": 4000 * scale}
    alone = budget | {"no_sweep": True}
    longer = alone | {"budget": 4000 * scale + 4000}  # since the frame alone takes a quarter of that
    listed = {
        "check": ("check", ["What do otters eat?"], {"max_output": 16 * scale}, "reply"),
        "sweep": ("find", [TEXT], budget | {"sweep_only": True}, "sweep"),
        "sweep-no-atlas": ("find", [TEXT], budget | {"sweep_only": True, "no_cache": True}, "sweep"),
        "find": ("find", [TEXT], budget, "search"),
        "text": ("find", [TEXT], alone, "search"),
        "behaviour": ("find", [], alone | {"regex": BEHAVIOUR}, "search"),
        "long-frame": ("find", [], longer | {"regex": BEHAVIOUR, "system_file": frame}, "search"),
        "middle": ("find", [TEXT], longer | {"messages": written("turns.json", json.dumps(middle))}, None),
        "verify": ("verify", [str(folder / "find.json")], {}, None),
        "recover": ("recover", [TEXT], budget, "search"),
        "distance": ("distance", [TEXT, "Owls hunt at night."], {"budget": 2000 * scale}, "search"),
        "probability": ("probability", [TEXT], budget, "search"),
        "space": ("space", [], {"walks": 100 * scale}, None),
        "screen": ("audit", [document], {"screen_only": True}, "screen"),
        "audit": ("audit", [str(ROOT / "examples" / "quotes.csv")], {"budget": 500 * scale}, "search"),
        "certify": ("certify", [given.prompt.read_text("utf-8")], {"data": rows}, "certify"),
        "shrink": (
            "shrink",
            [prompt],
            {"data": rows, "match": "contains", "budget": 10_000 * scale},
            "grade",
        ),
        "fit": ("fit", [rows], {"budget": 8000 * scale}, "grade"),
        "diagnose": ("diagnose", [rows], {"budget": 8000 * scale}, "grade"),
        "hardness": ("hardness", [str(ROOT / "examples" / "formula.cnf")], {}, None),
        "atlas": ("atlas", [], {}, None),
    }
    model = {"model": given.model, "device": given.device}
    return {
        name: {
            "command": command,
            "values": values,
            "options": options | ({} if command in ("hardness", "atlas") else model),
            "script": script,
            "rows": rows,
            "prompt_file": prompt,
        }
        for name, (command, values, options, script) in listed.items()
    }


def watch(clock, seen):
    """Count the model's work in `seen`, and the seconds from its first position on that were not set-up."""
    from tersest.models.meter import Meter

    charge, off_the_clock = Meter.charge, Meter.off_the_clock

    def charging(meter, positions):
        charge(meter, positions)
        if positions and "began" not in seen:
            seen["began"] = clock()
            watch_the_head(seen)
        seen["positions"] += positions

    @contextmanager
    def setting_up(meter):
        began, was_working, rows = clock(), seen.get("began"), seen["head rows"]
        with off_the_clock(meter):
            yield
        if was_working:
            seen["began"], seen["head rows"] = was_working + clock() - began, rows

    Meter.charge, Meter.off_the_clock = charging, setting_up


def watch_the_head(seen):
    from tersest.models.engine.head import Head

    def counted(head, hidden, logits=Head.logits):
        seen["head rows"] += len(hidden)
        return logits(head, hidden)

    Head.logits = counted


def run_tersest(way, job, clock):
    import tersest

    seen, values, options = {"positions": 0, "head rows": 0}, job["values"], job["options"]
    watch(clock, seen)
    if way == "python":
        values = [Path(each) if os.path.isfile(each) else each for each in values]
        print(getattr(tersest, job["command"])(*values, **options).model_dump_json())
    else:
        flags = [(f"--{name.replace('_', '-')}", value) for name, value in options.items()]
        flags = [flag if value is True else f"{flag}={value}" for flag, value in flags]
        sys.argv = ["tersest", job["command"], *values, *flags, "--json"]
        try:
            runpy.run_module("tersest", run_name="__main__")
        except SystemExit as end:
            if end.code not in (0, 1):  # 1 is a verdict
                raise
    return seen | {"work": clock() - seen.get("began", clock())}


def run_script(job, clock):
    import torch
    from commands_scripts import Scripts

    scripts = Scripts(job["options"]["model"], job["options"]["device"])
    with torch.inference_mode():
        scripts.reply({"values": ["Hello"], "options": {"max_output": 2}}, None)  # a warm-up
        began = clock()
        share = getattr(scripts, job["script"])(job, job["done"])
    return {"work": (clock() - began) / share}


def run_limit(job, clock):
    import torch
    import transformers

    from tersest.models.engine.families import operations_per_position
    from tersest.models.engine.linear import half_format
    from tersest.models.matrix_limit import matrix_rate

    with torch.device("meta"):
        network = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(job[0])
        )
    device = torch.device(job[1])
    formats = [torch.float32, *filter(None, [half_format(device)])]
    return {
        "rates": {str(dtype): matrix_rate(device, dtype) for dtype in formats},
        "position": operations_per_position(network),
        "head row": 2 * network.get_output_embeddings().weight.numel(),
    }


def in_a_process(way, job, given, folder):
    """What it measured, with the whole process's seconds and peak bytes, and what it printed."""
    report, printed = folder / "report.json", folder / "printed.json"
    command = [sys.executable, __file__, "--child", way, json.dumps([job, str(report), given.cpu_clock])]
    with tempfile.TemporaryDirectory() as cache, printed.open("w") as out, tempfile.TemporaryFile() as errors:
        settings = {"TERSEST_CACHE_DIR": cache} | ({"OMP_NUM_THREADS": "1"} if given.cpu_clock else {})
        if given.source and way != "limit":
            settings["PYTHONPATH"] = given.source
        began = time.perf_counter()
        child = subprocess.Popen(command, stdout=out, stderr=errors, env=os.environ | settings)
        _, child.returncode, used = os.wait4(child.pid, 0)
        if child.returncode:
            errors.seek(0)
            raise SystemExit(errors.read().decode()[-2000:])
    seconds = used.ru_utime + used.ru_stime if given.cpu_clock else time.perf_counter() - began
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return json.loads(report.read_text()) | {"seconds": seconds, "peak": peak, "printed": printed.read_text()}


def line(name, way, job, limit, scripts, given, folder):
    done = in_a_process(way, job, given, folder)
    printed, work = done.pop("printed"), done["work"]
    if job["command"] == "find":
        (folder / "find.json").write_text(printed)
        done["prompts"] = sum(level["prompts"] for level in json.loads(printed)["ruled_out"])
    cells = [
        name,
        way,
        f"{done['seconds'] - work:.1f}",
        f"{work:.1f}",
        "",
        "",
        f"{done['peak'] / 1e9:.2f}",
        "",
    ]
    if done["positions"] and "model" in job["options"]:
        operations = done["positions"] * limit["position"] + done["head rows"] * limit["head row"]
        cells[4] = f"{done['positions'] / work:.0f}"
        cells[5] = f"{operations / work / limit['rates']['torch.float32']:.0%}"
    if job["script"] and not given.no_scripts:
        if name not in scripts:
            scripts[name] = in_a_process("script", job | {"done": done}, given, folder)["work"]
        cells[7] = f"{scripts[name] / work:.1f}"
    return cells


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", help="default: all. verify checks the last find before it")
    parser.add_argument("-m", "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", choices=SIZES, action="append")
    parser.add_argument("--way", choices=["cli", "python"], action="append")
    parser.add_argument("--document", type=Path, default=ROOT / "CHANGELOG.md", help="plain text")
    parser.add_argument("--rows", type=Path, default=ROOT / "examples" / "helpdesk.csv", help="query,answer")
    parser.add_argument("--prompt", type=Path, default=ROOT / "examples" / "helpdesk.prompt.txt")
    parser.add_argument("--source", help="the src folder of another version, to time that instead")
    parser.add_argument("--cpu-clock", action="store_true", help="one thread and its CPU time, if others run")
    parser.add_argument("--no-scripts", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        limit = in_a_process("limit", [given.model, given.device], given, folder)
        print(
            "The limit:", *(f"{rate / 1e9:.0f} GFLOP/s in {kind}." for kind, rate in limit["rates"].items())
        )
        print("| Job | Way | Start-up, s | Work, s | Tokens/s | Of the limit | Peak, GB | Times the script |")
        print("|---" * 8 + "|", flush=True)
        for size in given.size or SIZES:
            listed, scripts = jobs(given, SIZES[size], folder), {}
            for job in given.jobs or listed:
                for way in given.way or ["cli", "python"]:
                    cells = line(f"{job}, {size}", way, listed[job], limit, scripts, given, folder)
                    print("|", " | ".join(cells), "|", flush=True)


def child(way, job, report, cpu_clock):
    clock = time.process_time if cpu_clock else time.perf_counter
    others = {"script": run_script, "limit": run_limit}
    measured = others[way](job, clock) if way in others else run_tersest(way, job, clock)
    Path(report).write_text(json.dumps(measured))


if __name__ == "__main__":
    child(sys.argv[2], *json.loads(sys.argv[3])) if sys.argv[1:2] == ["--child"] else main()
