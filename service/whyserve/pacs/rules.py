"""The node's rules file."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydicom import Dataset

from whyserve.core.errors import BadOptionError, ConfigurationError, describe
from whyserve.core.options import ExplainOptions
from whyserve.core.storage.text import read_text
from whyserve.explain.planning import check_names

AE_TITLE_PATTERN = r"^ *[!-\[\]-~][ -\[\]-~]{0,15}$"
AeTitle = Annotated[str, Field(pattern=AE_TITLE_PATTERN, max_length=16), AfterValidator(str.strip)]
ModelName = Annotated[str, Field(min_length=1)]
Patterns = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
ResultKind = Literal["capture", "report", "segmentation"]
RESULT_KINDS: tuple[ResultKind, ...] = get_args(ResultKind)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Rule(_Section):
    model: ModelName | Annotated[list[ModelName], Field(min_length=1)]
    modality: Patterns = ["*"]
    body_part: Patterns = ["*"]
    description: Patterns = ["*"]
    options: dict[str, Any] = {}
    numbered_from_one: bool = True

    @property
    def models(self) -> list[str]:
        return [self.model] if isinstance(self.model, str) else list(dict.fromkeys(self.model))

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if {"model", "frame"} & self.options.keys():
            raise ValueError("its options cannot set model or frame")
        try:
            check_names(ExplainOptions.parse(self.options))
        except BadOptionError as error:
            raise ValueError(str(error)) from None
        return self

    def matches(self, header: Dataset) -> bool:
        regions = [item.get("CodeMeaning") for item in header.get("AnatomicRegionSequence") or []]
        asked = (
            (self.modality, [header.get("Modality")]),
            (self.body_part, [header.get("BodyPartExamined"), *regions]),
            (self.description, [header.get("SeriesDescription") or header.get("StudyDescription")]),
        )
        return all(
            any(
                fnmatchcase(str(value or "").strip().lower(), pattern.strip().lower())
                for pattern in patterns
                for value in values
            )
            for patterns, values in asked
        )


class Destination(_Section):
    """Where the results go: by C-STORE to a host, or by STOW-RS to a URL."""

    host: str | None = None
    port: int = Field(default=104, ge=1, le=65535)
    ae_title: AeTitle = "ANY-SCP"
    tls: bool = False
    stow_url: str | None = Field(default=None, pattern=r"^https?://")
    results: list[ResultKind] = Field(default=list(RESULT_KINDS), min_length=1)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.host is None) == (self.stow_url is None):
            raise ValueError("give either host, with port and ae_title, or stow_url")
        return self


class Tls(_Section):
    """PEM files, from the rules file's folder."""

    certificate: Path
    key: Path
    authority: Path | None = None  # Callers, and the destination, must have a certificate that it signed.


class Rules(_Section):
    rule: list[Rule] = Field(min_length=1)
    destination: Destination
    allowed_callers: Annotated[list[AeTitle], Field(min_length=1)] | None = None
    tls: Tls | None = None
    quiet_seconds: float = Field(default=20, gt=0)
    incomplete_seconds: float = Field(default=900, gt=0)
    idle_seconds: float = Field(default=60, gt=0)
    spool_bytes: int = Field(default=10 * 2**30, gt=0)

    def choose(self, header: Dataset) -> Rule | None:
        return next((rule for rule in self.rule if rule.matches(header)), None)


def read_rules(path: Path) -> Rules:
    try:
        rules = Rules(**tomllib.loads(read_text(path, ConfigurationError)))
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise ConfigurationError(f"{path}: {describe(error, 'key')} docs/pacs.md lists the keys.") from None
    if rules.tls is None:
        return rules
    files = {name: path.parent / file for name, file in rules.tls if file}
    return rules.model_copy(update={"tls": Tls(**files)})
