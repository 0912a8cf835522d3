"""`python -m benchmarks`, which `make bench` runs."""

import functools
import gc
import math
import os
import platform
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import click
import msgspec

from benchmarks import OURS, PEER, chart, isolation, peer, report
from benchmarks.results import Results, Run
from benchmarks.rows import GROUPS, ROWS
from benchmarks.runner import Runner, turns, until
from benchmarks.sides import Gameyard, Side
from workers.sandbox import install

DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
PEER_SHARE = 0.55
ROW_CHOICES = {**GROUPS, "none": [], **{name: [name] for name in ROWS}}


def _chosen(option: str, text: str, choices: Mapping[str, list[str]]) -> set[str]:
    if unknown := [word for word in text.split(",") if word not in choices]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(choices)}", param_hint=option)
    return {name for word in text.split(",") for name in choices[word]}


def _machine() -> str:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    model = models[0].partition(": ")[2] if models else platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    software = f"Kubernetes {install.KUBERNETES}, Python {platform.python_version()}"
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {memory:.0f} GiB, {software}"


def _sides(wanted: str, binaries: Path | None, peer_chart: Path | None) -> dict[str, Callable[[Path], Side]]:
    names = _chosen("--sides", wanted, {"both": [OURS, PEER] if binaries else [OURS], OURS: [OURS], PEER: [PEER]})
    sides: dict[str, Callable[[Path], Side]] = {}
    if PEER in names:
        if not binaries or not peer_chart:
            raise click.UsageError("Measuring Agones takes both --agones and --agones-chart.")
        if missing := [name for name in peer.BINARIES if not (binaries / name).is_file()]:
            raise click.BadParameter(f"{binaries} lacks {', '.join(missing)}", param_hint="--agones")
        sides[PEER] = functools.partial(peer.Agones, binaries=binaries, chart_directory=peer_chart)
    if OURS in names:
        sides[OURS] = Gameyard
    return sides


def _save(results: Results, out: Path) -> None:
    (out / "results.json").write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    (out / "tables.md").write_text(report.markdown(results))
    if drawing := chart.svg(results):
        (out / "performance.svg").write_text(drawing)


@click.command(context_settings={"show_default": True}, epilog=f"Rows: {', '.join(ROW_CHOICES)}.")
@click.option("--agones", "binaries", type=DIRECTORY, help=f"Holds Agones' {', '.join(peer.BINARIES)}.")
@click.option("--agones-chart", "peer_chart", type=DIRECTORY, help="Agones' Helm chart, unpacked.")
@click.option("--rows", default="all", help="Rows or groups of them, joined by commas.")
@click.option("--sides", default="both", help=f"{OURS}, {PEER} or both. Without --agones there is only the first.")
@click.option("--runs", type=click.IntRange(1), default=3, help="Of each core row but the storm.")
@click.option("--storm-runs", type=click.IntRange(1), default=1, help="A storm takes about two minutes.")
@click.option("--size", type=click.IntRange(20), default=1000, help="Servers in a fleet.")
@click.option("--minutes", default=math.inf, show_default=False, help="No row starts later than this.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="For results and logs. Results already there are kept, but for the rows and sides that are run again.",
    show_default=".gameyard/bench/<time>",
)
def main(
    binaries: Path | None,
    peer_chart: Path | None,
    rows: str,
    sides: str,
    runs: int,
    storm_runs: int,
    size: int,
    minutes: float,
    out: Path | None,
) -> None:
    """Measure gameyard, and Agones beside it. Run nothing else on the machine meanwhile."""
    wanted, makers = _chosen("--rows", rows, ROW_CHOICES), _sides(sides, binaries, peer_chart)
    started, began = time.strftime("%Y-%m-%dT%H.%M.%S"), time.monotonic()
    out = out or Path(".gameyard/bench", started)
    results = Results(size, _machine(), started)
    if (out / "results.json").exists():
        results = msgspec.json.decode((out / "results.json").read_bytes(), type=Results)
        if wanted and results.size != size:
            raise click.BadParameter(f"{out} holds results for --size {results.size}", param_hint="--out")
    # Whatever has to be downloaded must be, before the network is left behind.
    install.programs()
    if PEER in makers:
        isolation.enter()
    out.mkdir(parents=True, exist_ok=True)
    # A full collection would otherwise pause the load for as long as it takes to walk every import.
    gc.freeze()

    def record(row: str, set_up: str, run: Run) -> None:
        results.rows.setdefault(row, {}).setdefault(set_up, []).append(run)
        _save(results, out)
        elapsed = int(time.monotonic() - began)
        click.echo(f"{elapsed // 60:2}:{elapsed % 60:02} {report.progress(row, set_up, run)}", err=True)

    for side, make in makers.items():
        for row in wanted & results.rows.keys():
            kept = results.rows[row].items()
            results.rows[row] = {set_up: done for set_up, done in kept if (set_up == OURS) != (side == OURS)}
        pending = turns(results, side, {row: storm_runs if row == "storm" else runs for row in ROWS if row in wanted})
        deadline = began + 60 * minutes * (PEER_SHARE if side == PEER and OURS in makers else 1)
        Runner(make, out / side, size, record).run(until(deadline, pending))
    _save(results, out)
    click.echo(report.markdown(results))
    click.echo(f"Results and logs are in {out}.", err=True)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
