"""Results as matplotlib figures, for a notebook. No label is read as mathematics."""

import math
from textwrap import fill, shorten

from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from whyserve.core.results import NOTICE, ExplainResult, PredictResult
from whyserve.render.figures.captions import concept_name, crop_line, frames_line, headline, map_name, sequences_line
from whyserve.render.figures.fonts import families
from whyserve.render.figures.outlines import drawn_concepts, with_concepts
from whyserve.render.figures.overlays import meaning, overlay, scale_of
from whyserve.render.figures.pictures import fitted

_MOST_CLASSES = 20
_ACROSS, _INCHES, _PIXELS = 4, 3.2, 768


def plot_prediction(result: PredictResult) -> Figure:
    figure = _values(result, result.prediction.values) if result.prediction.values else _probabilities(result)
    figure.suptitle(fill(shorten(f"{result.verdict.headline}. {result.verdict.detail}", 240), 70), parse_math=False)
    return _with_notices(figure, result)


def _values(result: PredictResult, values: dict[str, float]) -> Figure:
    """An axis for each value, since each has its own units."""
    shown = list(values)[:_MOST_CLASSES]
    figure, grid = pyplot.subplots(len(shown), figsize=(7, 1.8 + 0.6 * len(shown)), layout="constrained", squeeze=False)
    for axes, name in zip(grid.flat, shown, strict=True):
        low, high = (result.prediction.intervals or {}).get(name, (values[name],) * 2)
        axes.errorbar(values[name], 0, xerr=(high - low) / 2, fmt="o", capsize=6)
        axes.set_yticks([0], [name[:40]], parse_math=False)
        axes.margins(x=0.5)
    return figure


def _probabilities(result: PredictResult) -> Figure:
    chances, thresholds = result.prediction.probabilities, result.prediction.thresholds
    shown = sorted(chances, key=chances.__getitem__)[-_MOST_CLASSES:]
    figure, axes = pyplot.subplots(figsize=(7, 2 + 0.3 * len(shown)), layout="constrained")
    axes.barh(range(len(shown)), [chances[label] for label in shown])
    axes.set_yticks(range(len(shown)), [label[:40] for label in shown], parse_math=False)
    axes.set(xlim=(0, 1), xlabel="probability" + ", with each finding's threshold" * bool(thresholds))
    if thresholds:
        axes.scatter([thresholds[label] for label in shown], range(len(shown)), 200, "black", marker="|")
    return figure


def plot_maps(result: ExplainResult, scan: Image.Image) -> Figure:
    """`scan` is the upright original. The main map comes first."""
    order = sorted(range(len(result.attributions)), key=lambda at: at != result.main)
    maps = [result.attributions[at] for at in order if result.attributions[at].path == "image_to_prediction"]
    scan = scan.resize(fitted(scan.size, _PIXELS, _PIXELS), Image.Resampling.LANCZOS)
    columns, rows = min(len(maps) + 1, _ACROSS), math.ceil((len(maps) + 1) / _ACROSS)
    size = (max(2, columns) * _INCHES, rows * (_INCHES * min(1.5, scan.height / scan.width) + 0.6) + 1)
    figure, grid = pyplot.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    grid[0, 0].imshow(with_concepts(result, scan) if result.concepts else scan.convert("RGB"))
    grid[0, 0].set_title("Concepts" if result.concepts else "Scan")
    named = enumerate(drawn_concepts(result), 1)
    lines = [f"{number}: {shorten(concept_name(each), 36)}, {each.contribution:+.1f}" for number, each in named]
    grid[0, 0].set_xlabel("\n".join(lines), fontsize="small", parse_math=False)
    for axes, found in zip(grid.flat[1:], maps, strict=False):
        scale = scale_of(found)
        axes.imshow(overlay(scan, found.values, scale, result.geometry.crop))
        axes.set_title(map_name(found), fontsize="medium")
        axes.set_xlabel(f"{meaning(scale.signed)}\nScale {scale}", fontsize="small")
    figure.suptitle(fill(shorten(headline(result), 240), round(11 * size[0])), parse_math=False)
    return _with_notices(
        figure, result, f"{sequences_line(result)} Model {result.model.name}.{crop_line(result)} ".lstrip()
    )


def _with_notices(figure: Figure, result: PredictResult, about: str = "") -> Figure:
    lines = [
        *filter(None, [frames_line(result)]),
        *(f"Warning: {warning.message}" for warning in result.warnings),
        about + NOTICE,
    ]
    width = round(15 * figure.get_figwidth())
    figure.supxlabel("\n".join(fill(line, width) for line in lines), fontsize="small", parse_math=False)
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_fontfamily(families(" ".join(text.get_text().split())))
    return figure
