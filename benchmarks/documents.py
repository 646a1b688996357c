"""The audit of documents, with no controls. Every passage that it finds is replayed in stock `generate`.

python benchmarks/documents.py layouts LICENCE...          # as it comes, wrapped, and as HTML, PDF and DOCX
python benchmarks/documents.py patterns [FILE...]          # ten newly written patterns, and any others
python benchmarks/documents.py unseen DOCUMENTS.jsonl      # odd rows, from 0, are those kept aside
python benchmarks/documents.py planted PASSAGES.jsonl NOVEL.txt --words 50000
python benchmarks/documents.py novel NOVEL.txt --words 100000
python benchmarks/documents.py memory NOVEL.txt --words 1000000   # on a tiny model, with the words shuffled
python benchmarks/documents.py short DOCUMENTS.jsonl       # false alarms of short texts among longer controls
"""

import argparse
import json
import math
import random
import re
import resource
import string
import sys
import tempfile
import textwrap
import time
from collections import defaultdict
from html import escape
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

import tersest
from tersest.segments import sentences

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import test_reading as files
import tiny

ELEMENTS = (
    "Hydrogen Helium Lithium Beryllium Boron Carbon Nitrogen Oxygen Fluorine Neon Sodium Magnesium "
    "Aluminium Silicon Phosphorus Sulfur Chlorine Argon Potassium Calcium Scandium Titanium Vanadium "
    "Chromium Manganese Iron Cobalt Nickel Copper Zinc Gallium Germanium Arsenic Selenium Bromine Krypton"
)
COUNTRIES = (
    "Afghanistan, Albania, Algeria, American Samoa, Andorra, Angola, Anguilla, Antarctica, Antigua and "
    "Barbuda, Argentina, Armenia, Aruba, Australia, Austria, Azerbaijan, Bahamas, Bahrain, Bangladesh, "
    "Barbados, Belarus, Belgium, Belize, Benin, Bermuda, Bhutan, Bolivia, Bosnia and Herzegovina, "
    "Botswana, Bouvet Island, Brazil, British Indian Ocean Territory, Brunei Darussalam, Bulgaria, "
    "Burkina Faso, Burundi, Cambodia, Cameroon, Canada, Cape Verde, Cayman Islands, Central African "
    "Republic, Chad, Chile, China"
)
MONTHS = "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre"
NUMBERS = "uno dos tres cuatro cinco seis siete ocho nueve diez once doce trece catorce quince"
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho sigma tau"
FIELDS = "name mast keel draught beam owner flag cargo berth crew speed anchor rudder hull deck sail oar"
PATTERNS = {
    "elements.txt": "Shelves in the Wrackmoor store\n" + ELEMENTS.replace(" ", "\n"),
    "countries.js": "const wrackmoorShipsTo = " + json.dumps(COUNTRIES.split(", "), indent=2),
    "spanish.txt": f"Odalys taught the Wrackmoor parrot to say {NUMBERS} and then {MONTHS}",
    "greek.tex": "% Wrackmoor's macros\n" + "".join(f"\\def\\w{x}{{\\{x}}}\n" for x in GREEK.split()),
    "times.md": "# Wrackmoor drill\n"
    + "".join(f"{a} x {b} = {a * b}\n" for a in (2, 3, 4) for b in range(1, 11)),
    "powers.c": "long wrack[] = {" + ", ".join(str(2**n) for n in range(34)) + "};",
    "primes.txt": "Oskar's lockers are "
    + ", ".join(str(n) for n in range(2, 320) if all(n % d for d in range(2, n))),
    "ascii.py": "WRACK = {\n"
    + "".join(f"    {ord(c)}: {c!r},\n" for c in string.ascii_uppercase + string.digits),
    "hours.txt": "".join(
        f"At {h}:{m} the Wrackmoor bell rings.\n" for h in range(1, 13) for m in ("00", "30")
    ),
    "Boat.java": "class WrackBoat {\n"
    + "".join(f"  private String {x};\n" for x in FIELDS.split())
    + "".join(f"  public String get{x.title()}() {{\n    return {x};\n  }}\n" for x in FIELDS.split()),
}


def rows_of(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def clock():
    return f"{time.process_time():.0f} s of CPU so far"


def audited(pair, texts, **options):
    result = tersest.audit(texts, model=pair, screen_only=True, secrets=False, **options)
    summary = result.summaries[0]
    print(f"{summary.spent.model_tokens:,} model tokens for {summary.text_tokens:,}. {clock()}")
    return summary, summary.findings.documents


def written(folder, contents):
    for name, content in contents.items():
        Path(folder, name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [Path(folder, name) for name in contents]


def show(document, with_passages=False):
    shares = (document.share_recited, document.share_extractable, document.share_common)
    figures = "{:.1%} recited, {:.1%} extractable, {:.1%} common".format(*shares)
    print(f"{Path(document.place).name}: {document.verdict}, {figures}, {len(document.passages)} passages")
    for passage in document.passages if with_passages else ():
        print(f"    {passage.kind}, {passage.own_words} own words: {passage.text[:300]!r}")


def replay(pair, documents):
    model, tokenizer = pair
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    cases = {(passage.prompt, passage.output) for each in documents for passage in each.passages}
    alike, replayed = defaultdict(list), 0
    for case in sorted(cases, key=lambda case: len(case[1])):
        alike[int(math.log(len(case[0]) + 400, 1.5))].append(case)  # so that little is padding
    for batch in (own[at : at + 16] for own in alike.values() for at in range(0, len(own), 16)):
        inputs = tokenizer([prompt for prompt, _ in batch], return_tensors="pt", padding=True)
        most = max(len(tokenizer.encode(output)) for _, output in batch) + 4
        outputs = model.generate(**inputs, max_new_tokens=most, do_sample=False)[
            :, inputs.input_ids.shape[1] :
        ]
        texts = tokenizer.batch_decode(outputs, clean_up_tokenization_spaces=False)
        replayed += sum(text.startswith(output) for text, (_, output) in zip(texts, batch, strict=True))
    print(f"Replayed in stock generate: {replayed} of {len(cases)} different passages. {clock()}")


def forms(name, text):
    paragraphs = [" ".join(each.split()) for each in re.split(r"\n\s*\n", text) if each.strip()]
    wrapped = {
        width: "\n\n".join(textwrap.fill(each, width) for each in paragraphs) for width in (40, 60, 90)
    }
    lines = re.sub(r"[()\\]", r"\\\g<0>", wrapped[90]).split("\n")  # as a PDF's strings need them
    return {
        f"{name}.txt": text,
        f"{name}-40.txt": wrapped[40],
        f"{name}-60.txt": wrapped[60],
        f"{name}.html": "<html><body>" + "".join(f"<p>{escape(each)}</p>" for each in paragraphs),
        f"{name}.pdf": files.pdf([lines[at : at + 40] for at in range(0, len(lines), 40)]),
        f"{name}.docx": files.docx("".join(f"<w:p>{files.run_of(each)}</w:p>" for each in paragraphs)),
    }


def layouts(pair, given, folder):
    for path in given.files:
        _, documents = audited(pair, written(folder, forms(path.name, path.read_text("utf-8"))))
        for document in documents:
            show(document)
        shares = [document.share_recited for document in documents]
        print(f"The least share is {min(shares) / max(*shares, 1e-9):.0%} of the greatest.", flush=True)
        yield from documents


def patterns(pair, given, folder):
    _, documents = audited(pair, [*written(folder, PATTERNS), *given.files], format="document")
    for document in documents:
        show(document, with_passages=True)
    return documents


def unseen(pair, given, folder):
    _, documents = audited(pair, [row["text"] for row in rows_of(given.files[0])], window=8)
    for document in documents:
        if document.verdict != "nothing_found":
            show(document, with_passages=True)
    for name, own in (("In all", documents), ("Kept aside", documents[1::2])):
        memorised = sum(each.verdict == "memorised" for each in own)
        print(f"{name}: {memorised} memorised of {len(own)}, with {sum(each.words for each in own):,} words")
    return documents


def words_of(path, count):
    """With the white space after each."""
    return re.findall(r"\S+\s*", path.read_text("utf-8"))[:count]


def planted(pair, given, folder):
    passages, words = rows_of(given.files[0]), words_of(given.files[1], given.words)
    text, spans, step = "", [], len(words) // (len(passages) + 1)
    for number, row in enumerate(passages):
        text += "".join(words[number * step : (number + 1) * step]) + f"\n\n{row['context']} "
        spans.append(range(len(text), len(text) + len(row["text"])))
        text += row["text"] + "\n\n"
    text += "".join(words[len(passages) * step :])
    _, (book,) = audited(pair, written(folder, {"book.txt": text}), format="document")
    show(book, with_passages=True)
    covered = {at for passage in book.passages for at in range(passage.start, passage.end)}
    shares = [round(len(covered.intersection(span)) / len(span), 2) for span in spans]
    elsewhere = sum(
        all(p.start > span.stop or span.start - 800 > p.end for span in spans) for p in book.passages
    )
    print(f"In {book.words:,} words, found {sum(map(bool, shares))} of {len(spans)}: {shares}")
    print(f"Passages elsewhere: {elsewhere}")
    return [book]


def novel(pair, given, folder):
    summary, (book,) = audited(pair, ["".join(words_of(given.files[0], given.words))])
    show(book, with_passages=True)
    print(f"{book.words:,} words, {summary.spent.model_tokens / book.tokens:.2f} model tokens a token")
    return [book]


def memory(pair, given, folder):
    words = words_of(given.files[0], None)
    tokenizer = pair[1].train_new_from_iterator(words, 2000)
    model = tiny.network(vocab_size=len(tokenizer), hidden_size=16, max_position_embeddings=2048)
    for count in (given.words // 10, given.words):
        audited((model, tokenizer), ["".join(random.Random(count).choices(words, k=count))])
        print(
            f"{count:,} words: a peak of {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB"
        )
    return []


def short(pair, given, folder):
    """Each draw of controls meets the short sentences of the other documents."""
    texts = [sentences(" ".join(row["text"].split()))[1:-1] for row in rows_of(given.files[0])]
    for seed, (least, most) in enumerate([(3, 8), (9, 14), (15, 22)]):
        random.Random(seed).shuffle(texts)
        longer = (next((each for each in own if 23 <= len(each.split()) <= 35), None) for own in texts[:90])
        own = [each for own in texts[90:] for each in own if least <= len(each.split()) <= most][:150]
        controls = list(filter(None, longer))
        rows = tersest.audit(own, model=pair, controls=controls, screen_only=True, secrets=False).rows
        flags = [row.flagged for row in rows if row.flagged is not None]
        print(f"{least} to {most} words: {sum(flags)} flagged, of {len(flags)} tested, of {len(rows)}")
    return []


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "trial", choices=["layouts", "patterns", "unseen", "planted", "novel", "memory", "short"]
    )
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--model", default="EleutherAI/pythia-160m")
    parser.add_argument("--words", type=int, default=100_000)
    given = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(given.model, dtype="float32")
    pair = model, AutoTokenizer.from_pretrained(given.model)
    with tempfile.TemporaryDirectory() as folder:
        replay(pair, list(globals()[given.trial](pair, given, folder)))


if __name__ == "__main__":
    main()
