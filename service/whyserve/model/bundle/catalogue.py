"""The recipes and bundles that come with whyserve."""

from pathlib import Path

RECIPE_FILE = "recipe.toml"

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the folder inside the package; a checkout and a Bento have it beside service/.
SHIPPED = _PACKAGE / "_models" if (_PACKAGE / "_models").is_dir() else _PACKAGE.parents[1] / "models"


def shipped(filename: str) -> dict[str, Path]:
    """The shipped folders that hold this file, by name."""
    return {path.parent.name: path.parent for path in sorted(SHIPPED.glob(f"*/{filename}"))}
