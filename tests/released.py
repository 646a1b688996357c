"""What a release prints and stores for each command, on a tiny model.

`PYTHONPATH=RELEASE/src python tests/released.py > tests/data/release-N.jsonl` records it.
"""

import json
import os
import shlex
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import tiny
from click.testing import CliRunner

from tersest.cli.main import cli
from tersest.storage import database

_NAMING_THE_MODEL = {"run": [("facts", "json"), ("lines", "json")], "atlas": [("pages", "model")]}
_PAIRS = [(f"q{number}", "ab"[number % 2]) for number in range(8)]
_TURNS = [{"role": "system", "content": "Say a. Or b."}, {"role": "user", "content": "Q: {query}"}]
FILES = {
    "texts.csv": "text\nab ab\ncc\n",
    "controls.csv": "text\nba\n",
    "book.txt": "One two three four five six seven eight.",
    "pairs.csv": "query,answer\n" + "".join(f"{query},{answer}\n" for query, answer in _PAIRS),
    "alpaca.jsonl": "".join(
        json.dumps({"instruction": "Sort", "input": query, "output": answer}) + "\n"
        for query, answer in _PAIRS
    ),
    "own.jsonl": "".join(
        json.dumps({"question": query, "choices": ["a", "b"], "answer": answer}) + "\n"
        for query, answer in _PAIRS
    ),
    "prompt.txt": "Say a. Or b.",
    "jinja.txt": "Say a. {% if query %}Or b.{% endif %} {{ query }}",
    "chat.json": json.dumps(_TURNS),
    "check.sh": "grep -q zz",
    "formula.cnf": "p cnf 2 2\n1 2 0\n-1 2 0\n",
}
_CHAT, _BASE = "-m chat --max-output 4", "-m base --max-output 4"
_SWEEP = "--match prefix --rho 0.5 --max-length 1"
COMMANDS = {
    "find": f"find ab {_CHAT} {_SWEEP} --budget 60 --run find",
    "gate": f"find --regex zz {_CHAT} --rho 0.5 --max-length 1 --fail-if-found --budget 150 --run gate",
    "script": f"find --command 'sh check.sh' {_CHAT} --rho 0.5 --max-length 1 --budget 40 --run script",
    "audit": f"audit texts.csv --controls controls.csv {_CHAT} --budget 60 --run audit",
    "book": "audit book.txt -m base --format lines --window 16 --budget 40 --run book",
    "fit": f"fit pairs.csv {_CHAT} --choices a,b --budget 1500 --run fit",
    "base": f"fit pairs.csv {_BASE} --budget 600 --run base-fit",
    "alpaca": f"fit alpaca.jsonl {_CHAT} --budget 900 --run alpaca",
    "own choices": f"fit own.jsonl {_CHAT} --budget 900 --run own",
    "shrink": f"shrink prompt.txt --data pairs.csv {_CHAT} --choices a,b --budget 900 --run shrink",
    "jinja": f"shrink jinja.txt --data pairs.csv {_CHAT} --choices a,b --budget 1500 --run jinja",
    "conversation": f"shrink chat.json --data pairs.csv {_CHAT} --choices a,b --budget 1500 --run turns",
    "diagnose": f"diagnose pairs.csv --prompt Say {_CHAT} --rows 2 --budget 900 --run diagnose",
    "study": "study plausibility -m chat --size 2 --budget 30 --run study",
    "certify": f"certify --prompt-file chat.json --data pairs.csv {_CHAT} --choices a,b",
    "counts": "certify --correct 9 --total 10",
    "check": f"check a {_CHAT}",
    "recover": "recover ab -m chat --budget 300",
    "distance": f"distance a b {_CHAT} --budget 40 --no-cache",
    "probability": f"probability ab {_CHAT} {_SWEEP} --budget 40 --no-cache",
    "space": "space -m chat --rho 0.5 --max-length 1",
    "hardness": "hardness formula.cnf",
    "report": "report find",
    "atlas": "atlas",
}


def furnish(home):
    for name, text in FILES.items():
        (home / name).write_text(text)
    for name, template in (("chat", tiny.TEMPLATE), ("base", None)):
        tokenizer = tiny.any_text_tokenizer(template)
        tiny.network(vocab_size=len(tokenizer), max_position_embeddings=512).save_pretrained(home / name)
        tokenizer.save_pretrained(home / name)


def restore(sample, home):
    for name, text in sample["files"].items():
        (path := home / name).parent.mkdir(exist_ok=True)
        if name.endswith(".sqlite"):
            with closing(sqlite3.connect(path)) as connection:
                connection.executescript(text)
        else:
            path.write_text(text.replace("/data", str(home)))


def _dumped(path, home):
    """Without the name of the folder in which it was made."""
    if path.suffix != ".sqlite":
        return path.read_text().replace(home, "/data")
    with closing(sqlite3.connect(path)) as connection:
        for table, column in _NAMING_THE_MODEL.get(path.stem, ()):
            connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, '')", [f"{home}/"])
            if hasattr(database, "seal"):
                connection.create_function("seal_of", -1, database.seal)
                names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")][:-1]
                connection.execute(f"UPDATE {table} SET seal = seal_of({', '.join(names)})")
        pragmas = [
            f"PRAGMA {name} = {connection.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("user_version", "journal_mode")
        ]
        return "\n".join([*connection.iterdump(), *pragmas])


def _record(name, line):
    words = shlex.split(line)
    outcome = CliRunner().invoke(cli, [*words, "--json"])
    folder = words[-1] if "--run" in words else "cache" if name == "atlas" else None
    stores = [*Path(folder).glob("*.sqlite"), *Path(folder).glob("run.inputs")] if folder else []
    return {
        "name": name,
        "command": line,
        "printed": list(map(json.loads, outcome.stdout.splitlines())),
        "files": {path.as_posix(): _dumped(path, os.getcwd()) for path in sorted(stores)},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place, chdir(place):
        os.environ["TERSEST_CACHE_DIR"] = "cache"
        furnish(Path(place))
        for each in COMMANDS.items():
            if (sample := _record(*each))["printed"]:  # the first release had no `recover`
                print(json.dumps(sample).replace(f"{os.getcwd()}/", ""))
