"""Puts the results of many bags into one HTML page, and three CSV files beside it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from moh_ros.report import tables
from moh_ros.report.output import PAGE_START, check_free, write_file
from moh_ros.report.page import render_template
from moh_ros.report.results import Results, pool_ratios, read_results

_BOM = "\ufeff"  # By which Excel knows UTF-8.


def write_results(folder: Path, out: Path | None = None, workers: int = 0) -> tuple[Results, list[Path]]:
    """Gives the results, and the files written. `out` is the page or the CSV by condition, and names the rest."""
    out = out or Path(f"{folder.resolve().name}.html")
    page = out.with_suffix(".html") if out.suffix.lower() == ".csv" else out
    headers = {
        out.with_suffix(".csv") if page == out else out: tables.ConditionRow._fields,
        out.with_name(f"{out.stem}-bags.csv"): tables.BagRow._fields,
        out.with_name(f"{out.stem}-ratios.csv"): tables.RatioRow._fields,
    }
    starts = {page: PAGE_START} | {path: _BOM + tables.format_csv(header, []) for path, header in headers.items()}
    check_free(starts)
    results = read_results(folder, workers)
    conditions, bags, pools = tables.condition_rows(results), tables.bag_rows(results), pool_ratios(results.bags)
    html = render_template(
        "results.html.j2", results=results, conditions=conditions, bags=bags, pools=pools, tables=tables
    )
    check_free(starts)
    write_file(page, html)
    contents: list[Iterable[Sequence[object]]] = [conditions, bags, tables.ratio_rows(pools)]
    for (path, header), rows in zip(headers.items(), contents, strict=True):
        write_file(path, _BOM + tables.format_csv(header, rows))
    return results, list(starts)
