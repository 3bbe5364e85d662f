"""Results as `Model` returns them: the answers of the routes, which can also be plotted, shown and saved."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from whyserve.core.errors import ConfigurationError, WhyserveError, quoted
from whyserve.core.plan import Plan
from whyserve.core.results import ExplainResult, PredictResult
from whyserve.images.preprocessing import Preprocessing
from whyserve.render.formats import FORMATS, report
from whyserve.render.formats.saving import save
from whyserve.render.formats.spec import Explained
from whyserve.render.original import Original

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_BY_SUFFIX = {"".join(Path(spec.filename).suffixes): spec for spec in reversed(FORMATS)}


@dataclass(frozen=True)
class Failure:
    """Stands in a batch for an image that could not be assessed. Asking it for a result's field raises its error."""

    error: WhyserveError

    def __getattr__(self, name: str) -> Any:
        if name in ExplainResult.model_fields or name in ("verdict", "plot", "show", "save", "model_dump_json"):
            raise self.error
        raise AttributeError(name)


class Predicted(PredictResult):
    @property
    def error(self) -> None:
        """In a batch, only a `Failure` has one."""

    def __eq__(self, other: object) -> bool:
        """A result from a server is the same result."""
        return isinstance(other, PredictResult) and dict(self) == dict(other)

    def plot(self) -> "Figure":
        """The likeliest classes as bars, or the values with their intervals."""
        from whyserve.render.figures.plots import plot_prediction

        return plot_prediction(self)

    def show(self) -> None:
        """`plot`, in the notebook or in a window."""
        from matplotlib import pyplot

        self.plot()
        pyplot.show()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .json file."""
        if Path(path).suffix.lower() != ".json":
            raise ConfigurationError("A prediction is saved as .json. For a picture, use plot().savefig(path).")
        _write(Path(path), self.model_dump_json().encode())


class _Source(NamedTuple):
    """What an explanation was made from."""

    original: Original
    preprocessing: Preprocessing
    plan: Plan


class Explanation(Predicted, ExplainResult):
    _source: _Source | None = None

    @classmethod
    def of(cls, result: ExplainResult, original: Original, preprocessing: Preprocessing, plan: Plan) -> "Explanation":
        explanation = cls.model_construct(**dict(result))
        explanation._source = _Source(original, preprocessing, plan)
        return explanation

    def __getstate__(self) -> dict[Any, Any]:
        """A pickled result must not carry the patient's file along unseen."""
        return {**super().__getstate__(), "__pydantic_private__": {"_source": None}}

    def plot(self) -> "Figure":
        """The scan, and each map of the prediction over it."""
        from whyserve.render.figures.plots import plot_maps

        explained, _ = self._with_source()
        return plot_maps(explained.drawn, explained.upright)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the format that the suffix names. With no suffix, write a folder as `whyserve explain` does."""
        path = Path(path)
        if (suffix := ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()) == ".json":
            return super().save(path)
        explained, plan = self._with_source()
        if not suffix or path.is_dir():
            return save(explained, path)
        if suffix not in _BY_SUFFIX:
            raise ConfigurationError(f"{quoted(suffix)} is none of {', '.join(sorted(_BY_SUFFIX))}.")
        output = _BY_SUFFIX[suffix]
        output.check(plan, self.geometry.original)
        return _write(path, output.write(explained))

    def _repr_png_(self) -> bytes | None:
        """A notebook shows the report figure."""
        return report.write(self._with_source()[0]) if self._source else None

    def _with_source(self) -> tuple[Explained, Plan]:
        if self._source is None:
            raise ConfigurationError("This result was pickled, which leaves its image behind. Plot or save it before.")
        return Explained(self, self._source.original, self._source.preprocessing), self._source.plan


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


Result = TypeVar("Result", bound=Predicted)


class Batch(list[Result | Failure]):
    """A result for each image, in their order. A bad image has a `Failure`."""

    def __init__(self, results: list[Result | Failure], files: list[str | None]) -> None:
        super().__init__(results)
        self._files = list(zip(results, files, strict=True))  # by result, since a list can be sorted or cut

    def to_dataframe(self) -> "DataFrame":
        """A row for each image: its file, label, probability, verdict, findings, warnings, each p(CLASS) and error.

        A regression has each value(NAME) and interval(NAME) in place of the label and the probabilities.
        """
        import pandas

        files = {id(result): file for result, file in self._files}
        return pandas.DataFrame([{"file": files.get(id(result)), **row_of(result)} for result in self])


def row_of(result: PredictResult | Failure) -> dict[str, Any]:
    if isinstance(result, Failure):
        return {"error": str(result.error)}
    prediction = result.prediction
    values = {f"value({name})": value for name, value in (prediction.values or {}).items()}
    return {
        **(values or {"label": prediction.label, "probability": prediction.probabilities[prediction.label]}),
        **{f"interval({name})": ends for name, ends in (prediction.intervals or {}).items()},
        "verdict": result.verdict.status,
        **({} if prediction.prediction_set is None else {"prediction_set": prediction.prediction_set}),
        **({} if prediction.findings is None else {"findings": prediction.findings}),
        **({"target": result.target} if isinstance(result, ExplainResult) else {}),
        **({} if result.frame is None else {"frame": result.frame}),
        "warnings": [warning.code for warning in result.warnings],
        **{f"p({label})": value for label, value in prediction.probabilities.items()},
        "error": None,
    }
