"""Tables and a chart from the times of each library. A ratio above 1 means jaxops is faster."""

import collections
import math
from statistics import geometric_mean

from steps import STEPS
from workloads import SIZES

PEERS = ("paddle", "torch", "torch.compile")


def speedup(results, name, others=PEERS):
    times = [results[other][name] for other in others if name in results.get(other, ())]
    return min(times, default=math.nan) / results["jaxops"][name]


def _print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def _by_op(results, names):
    """For each op, its speedup in each pass and at each size."""
    ops = collections.defaultdict(dict)
    for name in names:
        if name not in STEPS:
            op, size = name.rsplit(", ", 1)
            ops[op.removesuffix(" + grad")][op.endswith(" + grad"), size] = speedup(results, name)
    return dict(sorted(ops.items(), key=lambda item: geometric_mean(item[1].values())))


def print_times(results, names):
    def cells(name):
        times = [f"{1e3 * found[name]:.3g}" if name in found else "" for found in results.values()]
        ratios = [speedup(results, name, others) for others in (PEERS, ["paddle"], ["jax"])]
        loss = [f"{results['jaxops'][f'{name}/result'][0]:.4f}"] if name in STEPS else [""]
        return [name, *times, *(f"{ratio:.2f}x" for ratio in ratios), *loss]

    header = ["ms", *results, "vs fastest peer", "vs Paddle", "vs plain JAX", "Loss"]
    _print_table(header, map(cells, sorted(names, key=lambda name: speedup(results, name))))


def print_summary(results, names):
    columns = [(grad, size) for grad in (False, True) for size in SIZES]
    rows = [
        [op, *(f"{ratios[column]:.2f}" if column in ratios else "" for column in columns)]
        for op, ratios in _by_op(results, names).items()
    ]
    _print_table(["vs faster peer", *(size + " + grad" * grad for grad, size in columns)], rows)
    ops = [name for name in names if name not in STEPS]
    groups = {f"ops, {size}": [name for name in ops if name.endswith(size)] for size in SIZES}
    groups |= {"all ops": ops, "steps": [name for name in names if name in STEPS]}

    def means(group):
        for others in (PEERS, ["paddle"], ["jax"]):
            ratios = [r for name in group if not math.isnan(r := speedup(results, name, others))]
            yield f"{geometric_mean(ratios):.2f}x" if ratios else ""

    header = ["Geometric mean", "vs fastest peer", "vs Paddle", "vs plain JAX"]
    _print_table(header, [[label, *means(group)] for label, group in groups.items() if group])
    ours = results["jaxops"]
    extra = sorted(((ours[f"{name}/first"] - ours[name], name) for name in ops), reverse=True)
    print("Slowest to compile:", "; ".join(f"{name} {t:.2f} s" for t, name in extra[:5]))


def draw(results, names, path):
    from matplotlib.figure import Figure

    bars = {op: geometric_mean(ratios.values()) for op, ratios in _by_op(results, names).items()}
    bars |= {name: speedup(results, name) for name in names if name in STEPS}
    figure = Figure(figsize=(7, 1 + 0.17 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in bars.values()]
    axes.barh(list(bars), [ratio - 1 for ratio in bars.values()], left=1, color=colours)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8], [f"{tick}x" for tick in ticks])
    axes.set(xlabel="Speed against the fastest peer, over sizes and passes", ymargin=0.01)
    axes.minorticks_off()
    axes.tick_params("y", labelsize=8)
    axes.grid(axis="x", alpha=0.3)
    figure.savefig(path, dpi=100)
