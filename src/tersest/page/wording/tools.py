"""The results of `check`, `verify`, `bench`, `atlas` and `report`, in words."""

import textwrap
from collections.abc import Iterator

from tersest.page.blocks import Block, Facts, Gist, Sentences, Table
from tersest.page.words import mass, need, plural, quoted, server_facts
from tersest.results.tools import AtlasResult, BenchResult, CheckResult, ReportResult, VerifyResult


def check_blocks(result: CheckResult) -> Iterator[Block]:
    rows = []
    for token in result.tokens:
        text = quoted(token.text) + ("" if token.plausible else "  outside the nucleus")
        rows.append([str(token.id), f"{token.bits:.1f}", need(token.need), text])
    if rows:
        yield Table("", ["Id", "Bits", "Need", "Token"], rows, clipped=False)
    if rows and not result.space.prefix_ids:
        yield Sentences(
            ["With no start token, the first token is rated as the model would begin a document."]
        )
    verdict = f"{'plausible' if result.plausible else 'not plausible'} at rho {mass(result.space.rho)}"
    figures = f"{plural(len(rows), 'token')}, needs rho {need(result.rho_needed)}, {result.bits:.1f} bits"
    trace = [("Trace", plural(result.reasoning_tokens, "reasoning token"))] if result.reasoning_tokens else []
    output = Gist(quoted(result.output) + ("" if result.stopped else "... cut off by the cap"))
    yield Facts(
        [("Prompt", Gist(f"{figures}: {verdict}")), *trace, ("Output", output), *server_facts(result.space)]
    )


def verify_blocks(result: VerifyResult) -> Iterator[Block]:
    yield Facts(
        [("ok" if each.passed else "FAILED", f"{each.name}: {each.detail}") for each in result.checks]
    )
    yield Sentences(list(_verdict(result)))


def _verdict(result: VerifyResult) -> Iterator[str]:
    dtype = f" in {result.dtype}" if result.dtype else ""
    if result.transfers is not None:
        outcome = "transfers" if result.transfers else "does not transfer"
        yield Gist(f"The witness {outcome} to {result.model}{dtype}.")
        yield "A lower bound holds for its own model only. Nothing else in the result was checked."
    elif result.passed:
        subjects = "; ".join([*result.taken_as_stated, "the other fields that --json lists as unchecked"])
        yield from textwrap.wrap(f"Not checked, so taken as stated: {subjects}.", 110)
        yield Gist(f"The rest of the result passed, with {plural(result.prompts_run, 'prompt')} run{dtype}.")
    else:
        failed = ", ".join(each.name for each in result.checks if not each.passed)
        yield Gist(f"The result does not hold. FAILED: {failed}.")


def bench_blocks(result: BenchResult) -> Iterator[Block]:
    engine = result.engine
    yield Sentences(
        [
            "bench is experimental: its methods and fields may change.",
            Gist(f"{result.model}, {engine.kind} engine, {engine.device}, {result.threads} threads"),
            f"A whole sweep up to length 1: {result.prompts:,} prompts",
        ]
    )
    rows = [
        [
            f"{rate.prompts_per_second:,.1f}",
            f"{rate.sweep_ratio:.1f}x",
            ", ".join(f"{value:,.1f}" for value in rate.rounds),
            rate.method,
        ]
        for rate in result.rates
    ]
    if result.length_two_prompts_per_second is not None:
        rows.append([f"{result.length_two_prompts_per_second:,.1f}", "", "", "sweep, a slice of length 2"])
    yield Table("", ["Prompts/s", "Sweep is", "Rounds", "Method"], rows)
    yield Sentences(list(_bench_limits(result)))


def _bench_limits(result: BenchResult) -> Iterator[str]:
    limit = result.limit
    yield Gist(
        f"The sweep reaches {limit.share_reached:.0%} of the limit, {limit.prompts_per_second:,.0f} "
        f"prompts/s: {limit.positions_per_prompt} positions of {limit.operations_per_position / 1e9:.3g} "
        f"GFLOP each, at {limit.matrix_rate / 1e9:,.0f} GFLOP/s."
    )
    yield (
        f"Peak memory: {result.sweep_peak_bytes / 1e9:.2f} GB in a sweep, "
        f"{result.long_sweep_peak_bytes / 1e9:.2f} GB in one {result.long_sweep_times:.0f} times longer, "
        f"{result.peak_bytes / 1e9:.2f} GB with loading and baselines."
    )


def atlas_blocks(result: AtlasResult) -> Iterator[Block]:
    size = f"{result.bytes / 2**20:,.1f} MB of at most {result.limit_bytes / 2**20:,g} MB"
    yield Sentences([Gist(f"{result.path}: {size}")])
    rows = [[f"{e.prompts:,}", f"{e.frame_tokens:,}", e.dtype, e.last_used, e.model] for e in result.entries]
    header = ["Prompts", "Frame tokens", "Format", "Last used (UTC)", "Model"]
    yield Table("", header, rows) if rows else Sentences(["It is empty."])


def report_blocks(result: ReportResult) -> Iterator[Block]:
    yield Sentences([Gist(f"Wrote {path}") for path in (result.page, result.csv) if path])
