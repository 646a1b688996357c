from collections.abc import Iterator
from typing import Any

import click

from tersest.api.bench import SWEEP, bench
from tersest.cli.flags import flags
from tersest.cli.terminal import live_line, show
from tersest.options.commands import BenchOptions
from tersest.results.tools import BenchResult


@click.command("bench")
@flags(BenchOptions)
def command(as_json: bool, **options: Any) -> None:
    """Time the sweep beside the usual ways of testing prompts (experimental)."""
    with live_line("Loading the model") as update:
        result = bench(progress=update, **options)
    show(result, as_json, bench_lines)


def bench_lines(result: BenchResult) -> Iterator[str]:
    engine = result.engine
    yield "bench is experimental: its methods and fields may change."
    yield f"{result.model}, {engine.kind} engine, {engine.device}, {result.threads} threads"
    yield f"A whole sweep up to length 1: {result.prompts:,} prompts"
    yield ""
    yield f"{'Method':<32}{'Prompts/s':>10}{'Sweep is':>10}   Rounds"
    for rate in result.rates:
        ratio = "" if rate.method == SWEEP else f"{rate.sweep_ratio:.1f}x"
        rounds = ", ".join(f"{value:,.1f}" for value in rate.rounds)
        yield f"{rate.method:<32}{rate.prompts_per_second:>10,.1f}{ratio:>10}   {rounds}"
    if result.length_two_prompts_per_second is not None:
        yield f"{'sweep, a slice of length 2':<32}{result.length_two_prompts_per_second:>10,.1f}"
    yield ""
    limit = result.limit
    yield (
        f"The sweep reaches {limit.share_reached:.0%} of the limit, {limit.prompts_per_second:,.0f} "
        f"prompts/s: {limit.positions_per_prompt} positions of {limit.operations_per_position / 1e9:.3g} "
        f"GFLOP each, at {limit.matrix_rate / 1e9:,.0f} GFLOP/s."
    )
    if shares := limit.time_shares:
        yield f"Its time: {', '.join(f'{share:.0%} {kind}' for kind, share in shares.items())}."
    yield (
        f"Peak memory: {result.sweep_peak_bytes / 1e9:.2f} GB in a sweep, "
        f"{result.long_sweep_peak_bytes / 1e9:.2f} GB in one {result.long_sweep_times:.0f} times longer, "
        f"{result.peak_bytes / 1e9:.2f} GB with loading and baselines."
    )
