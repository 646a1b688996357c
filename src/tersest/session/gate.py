"""--require-lower and --fail-if-found: a result as a check that passes or fails."""

from tersest.options.commands import FindOptions
from tersest.results.find import FindResult, Gate
from tersest.search.pricing import Quote
from tersest.search.sweep_accounts import leading


def judge_gate(result: FindResult, options: FindOptions, quote: Quote | None) -> Gate | None:
    if options.require_lower is None and not options.fail_if_found:
        return None
    return Gate(
        **outcome(result, options.require_lower, options.fail_if_found),
        require_lower=options.require_lower,
        fail_if_found=options.fail_if_found,
        price=quote.model_tokens if quote else None,
        affordable=quote.affordable if quote else None,
        max_output_that_fits=quote.max_output if quote else None,
        rho_that_fits=quote.rho if quote else None,
    )


def outcome(result: FindResult, required: int | None, fail_if_found: bool) -> dict[str, object]:
    if result.upper is not None and (fail_if_found or result.upper < (required or 0)):
        reason = "found"
    elif fail_if_found and result.undecided:
        reason = "undecided"
    elif required is None:
        reason = "none-found"
    elif result.lower >= required:
        reason = "proved"
    elif repeats_differ(result):
        reason = "unprovable"
    else:
        reason = (
            "undecided" if leading(level.exhausted for level in result.ruled_out) >= required else "budget"
        )
    return {"passed": reason in ("proved", "none-found"), "reason": reason}


def repeats_differ(result: FindResult) -> bool:
    """On the model's server or the judge's."""
    return not all(server.repeatable for server in (result.space.server, result.target.server) if server)


def advice(price: float, max_output: int | None, rho: float | None) -> str:
    ways = [f"--max-output {max_output}"] * bool(max_output) + [f"--rho {rho}"] * bool(rho)
    remedy = (
        f"It should fit with {' or with '.join(ways)}"
        if ways
        else "No smaller --max-output or --rho would fit"
    )
    if not price < 1e12:
        return f"The proof is out of reach. {remedy}."
    about = f"{float(f'{price:.2g}'):,.0f}"
    return f"The proof needs about {about} model tokens, which is beyond the limit. {remedy}."
