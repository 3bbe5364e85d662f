"""Every error that whyserve raises on purpose. Each message names the cause and the remedy."""

from pydantic import ValidationError


class WhyserveError(Exception):
    """The base of all errors below. `code` is stable, for programs to branch on."""

    code = "internal_error"


class MalformedInputError(WhyserveError):
    """The request or image is empty, cut short or corrupt."""

    code = "malformed_input"


class NotAnImageError(WhyserveError):
    """The bytes are in no supported image format."""

    code = "not_an_image"


class UnsuitableImageError(WhyserveError):
    """The image lacks what this model's preprocessing needs, such as a spacing or real units."""

    code = "unsuitable_image"


class TooLargeError(WhyserveError):
    """The input is over a stated limit."""

    code = "too_large"


class NeedsMemoryError(TooLargeError):
    """The work has not started, because it needs more memory than has been set aside for it."""

    def __init__(self, needed: int) -> None:
        super().__init__(
            f"This request needs about {needed / 2**20:,.0f} MiB of memory, which is more than the server has for one. "
            "Send a smaller image, ask for less, or raise WHYSERVE_MEMORY_BYTES."
        )
        self.needed = needed


class TooCostlyError(WhyserveError):
    """An explanation would take more work than the server allows."""

    code = "too_costly"


class UnauthorisedError(WhyserveError):
    """The server wants a key, and got none that it knows."""

    code = "unauthorized"


class UnsupportedEncodingError(WhyserveError):
    """The request's body is compressed in a way that is not read."""

    code = "unsupported_encoding"


class NotAcceptableError(WhyserveError):
    """The caller accepts none of the output formats."""

    code = "not_acceptable"


class BadOptionError(WhyserveError):
    """An option is unknown, out of range, or not offered by the model."""

    code = "bad_option"


class UnfitOptionError(BadOptionError):
    """An option does not fit this image, though it may fit the next."""


class UnknownModelError(WhyserveError):
    """No bundle goes by that name."""

    code = "unknown_model"


class BusyError(WhyserveError):
    """A queue is full."""

    code = "busy"


class UnavailableError(WhyserveError):
    """A runner or server cannot be reached."""

    code = "unavailable"


class VersionMissingError(UnavailableError):
    """A runner does not hold the version of a model that it was asked for."""

    code = "version_unavailable"


class TimedOutError(WhyserveError):
    """The work took longer than the server allows."""

    code = "timed_out"


class BundleError(WhyserveError):
    """A bundle is damaged, too new, or cannot be written."""

    code = "bad_bundle"


class ConfigurationError(WhyserveError):
    """A setting or recipe is wrong, or the device that it asks for does not work."""

    code = "bad_configuration"


class DataError(WhyserveError):
    """A data set cannot be read or trained on."""

    code = "bad_data"


# The errors that one image causes, after which the next is still worth trying.
ABOUT_THE_IMAGE = (MalformedInputError, NotAnImageError, UnsuitableImageError, TooLargeError, UnfitOptionError)


def require_memory(needed: float, room: float) -> None:
    if needed > room:
        raise NeedsMemoryError(int(needed) + 1)


def quoted(text: object, limit: int = 60) -> str:
    """A caller's text, shortened and escaped so that it is safe inside a message."""
    whole = str(text)
    return ascii(whole if len(whole) <= limit else whole[:limit] + "...")


def describe(error: ValidationError, noun: str, known: list[str] | None = None) -> str:
    """One sentence per invalid field. Values are left out: they may hold an image or a name."""
    sentences = []
    for problem in error.errors()[:5]:
        field = ".".join(part for part in problem["loc"] if isinstance(part, str) and "[" not in part)
        if problem["type"] == "extra_forbidden":
            hint = f"; the known ones are {', '.join(known)}" if known else ""
            sentences.append(f"Unknown {noun} {quoted(field)}{hint}.")
        else:
            cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
            sentences.append(f"Bad {noun} {quoted(field)}: {cause}." if field else f"{cause}.")
    return " ".join(dict.fromkeys(sentences))
