"""Write the saved results into the marked blocks of the manual, and draw their charts."""

import re
from pathlib import Path
from statistics import geometric_mean

from benchmarks import storage
from benchmarks.cases import SHAPES
from benchmarks.peers import WORKS, cells, standing
from benchmarks.timing import duration, figure

_MEAN_TARGET = 10
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000")


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '/') for c in line)} |" for line in lines)


def shape_label(shape: str) -> str:
    return shape if shape == "diamonds" else "{:,}×{:,}".format(*SHAPES[shape])


def time_text(result: dict) -> str:
    if not result.get("seconds"):
        return result["status"]
    return "> " * (result["status"] == "capped") + duration(result["seconds"])


def cell_columns(cell: dict) -> list[str]:
    """Shape, data, our time, the fastest peer and its time, ratio, accuracies and misses."""
    columns, result = [shape_label(cell["shape"]), cell["data"], time_text(cell)], standing(cell)
    if cell["status"] != "ok":
        return [*columns, "", "", "", "", "" if "skipped" in cell["status"] else "**no answer**"]
    style = ".0e" if WORKS[cell["work"]].convex else ".8g"
    if result is None:
        wrong = "**accuracy**" * (cell["passed"] is False)
        return [*columns, "no peer's time", "", "", format(cell["score"], style), wrong]
    peer = cell["peers"][result.peer]
    scores = [format(each["score"], style) if "score" in each else "–" for each in (cell, peer)]
    ratio = f"{'> ' * result.at_least}{figure(result.ratio)}×"
    misses = ", ".join(f"**{miss}**" for miss in result.misses)
    return [*columns, result.peer, time_text(peer), ratio, " / ".join(scores), misses]


def target_columns(row: dict) -> list[str]:
    if row["status"] != "ok":
        return [row["name"], row["status"], "", "", "**missed**"]
    return [
        row["name"],
        row["result"],
        row["target"],
        row["detail"],
        "**missed**" * (not row["met"]),
    ]


def by_work(rows: dict[str, dict]) -> dict[str, list[dict]]:
    groups: dict[str, list[dict]] = {}
    for key in cells():
        if cell := rows.get(" ".join(key)):
            groups.setdefault(cell["work"], []).append(cell)
    return groups


def means(rows: dict[str, dict]) -> str:
    lines = []
    for key, group in by_work(rows).items():
        # A general solver is no peer to speak of, and would flatter the mean.
        found = filter(None, map(standing, group))
        if results := [result for result in found if not result.peer.startswith("CVXPY")]:
            work, mean = WORKS[key], geometric_mean(result.ratio for result in results)
            shown = f"{'> ' * any(result.at_least for result in results)}{figure(mean)}×"
            missed = sum(bool(cell_columns(cell)[-1]) for cell in group)
            target = f"{_MEAN_TARGET}×" + " **missed**" * (mean < _MEAN_TARGET)
            lines.append([work.title, shown, target, str(len(results)), str(missed)])
    return table(["Work", "Geometric mean", "Target", "Cells compared", "Cells that miss"], lines)


def _peers_block(rows: dict[str, dict]) -> str:
    header = ["Shape", "Data", "Ours", "Fastest peer", "Its time", "Ratio", "Ours / its error"]
    parts = []
    for key, group in by_work(rows).items():
        columns = [cell_columns(cell) for cell in group]
        parts += [f"### {WORKS[key].title}", table([*header, "Miss"], columns), _every_peer(group)]
    return "\n\n".join(parts)


def _every_peer(group: list[dict]) -> str:
    plain = [cell for cell in group if cell["data"] == "plain" and "peers" in cell]
    names = sorted({name for cell in plain for name in cell["peers"]}, key=str.lower)
    absent = {"status": "–"}
    lines = [
        [name, *(time_text(cell["peers"].get(name, absent)).split(":")[0] for cell in plain)]
        for name in names
    ]
    times = table(["Peer", *(shape_label(cell["shape"]) for cell in plain)], lines)
    return f"<details><summary>Every peer on the plain data</summary>\n\n{times}\n\n</details>"


def _targets_block(section: str, rows: dict[str, dict]) -> str:
    lines = [target_columns(row) for row in rows.values()]
    if section == "operations":
        return table(["Call", "100×3", "Larger", "Miss"], [[*c[:2], *c[3:]] for c in lines])
    text = table(["Measure", "Result", "Target", "Detail", "Miss"], lines)
    charted = any("proved" in row for row in rows.values())
    return text + "\n\n![Time to prove the L0 optimum](figures/l0_proofs.png)" * charted


def write(folder: Path, sections: list[str], docs: Path) -> None:
    saved = {name: data for name in sections if (data := storage.load(folder, name))["rows"]}
    blocks = {
        name: _peers_block(data["rows"]) if name == "peers" else _targets_block(name, data["rows"])
        for name, data in saved.items()
    }
    if saved:
        blocks["machine"] = "\n\n".join(dict.fromkeys(data["machine"] for data in saved.values()))
    if "peers" in saved:
        blocks["means"] = means(saved["peers"]["rows"])

    def filled(block: re.Match) -> str:
        name = block[1]
        return f"<!-- {name} -->\n{blocks[name]}\n<!-- /{name} -->" if name in blocks else block[0]

    for page in (docs / "speed.md", docs / "benchmarks.md"):
        text = re.sub(r"(?s)<!-- (\w+) -->\n.*?<!-- /\1 -->", filled, page.read_text("utf-8"))
        page.write_text(text, encoding="utf-8")
    (docs / "figures").mkdir(exist_ok=True)
    if "peers" in saved:
        _speed_chart(saved["peers"]["rows"]).savefig(docs / "figures/speed.png", dpi=130)
    if ladders := [r for r in saved.get("exact", {}).get("rows", {}).values() if "proved" in r]:
        _proof_chart(ladders).savefig(docs / "figures/l0_proofs.png", dpi=130)


def _axes(height: float):
    from matplotlib.figure import Figure

    ax = Figure((8, height), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _speed_chart(rows: dict[str, dict]):
    ax, groups = _axes(4.8), by_work(rows)
    for line, group in enumerate(groups.values()):
        ax.axhspan(line - 0.5, line + 0.5, color="0.95" if line % 2 else "white", zorder=0)
        for cell in group:
            if result := standing(cell):
                slot, plain = list(SHAPES).index(cell["shape"]), cell["data"] == "plain"
                style = {"marker": ">" if result.at_least else "o", "color": _COLOURS[slot]}
                size = {"ms": 7} if plain else {"ms": 4, "mfc": "none"}
                ax.plot(result.ratio, line + (slot - 2.5) / 7, **style, **size)
    for shape, colour in zip(SHAPES, _COLOURS, strict=True):
        ax.plot([], [], "o", color=colour, label=shape_label(shape))
    ax.plot([], [], "o", color="0.4", ms=4, mfc="none", label="varied data")
    ax.plot([], [], ">", color="0.4", label="lower bound")
    ax.axvline(1, color="0.3", linewidth=1)
    ax.set(xscale="log", xlabel="Fastest peer's time ÷ ours", ylim=(len(groups) - 0.5, -0.5))
    ax.set_yticks(range(len(groups)), [WORKS[key].title for key in groups])
    ax.xaxis.set_major_formatter("{x:,g}×")
    ax.grid(axis="x", color="0.85")
    ax.figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return ax.figure


def _proof_chart(ladders: list[dict]):
    ax = _axes(4)
    for row, colour in zip(ladders, _COLOURS, strict=False):
        label = f"p = {row['p']}: up to N = {row['result']}"
        ax.loglog(*zip(*row["proved"], strict=True), "o-", color=colour, label=label)
    ax.axhline(60, color="0.3", linestyle="--", linewidth=1, label="one minute")
    ax.set(xlabel="Rows N, with k = N/5 outliers of 10σ", ylabel="Seconds to prove the optimum")
    ax.legend(frameon=False, loc="lower right")
    return ax.figure
