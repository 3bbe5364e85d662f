"""The files that `whyserve explain` writes."""

from pathlib import Path

from whyserve.forms import Drawings, as_npz

_ANIMATION, _CAPTURE = "traversals.gif", "capture.dcm"


def folder_names(images: list[Path]) -> dict[Path, str]:
    """Each file's stem, numbered where two would share a folder, also on a disk that ignores case."""
    names: dict[Path, str] = {}
    taken = {"", ".", ".."}
    for path in dict.fromkeys(images):
        name, number = path.stem, 1
        while name.lower() in taken:
            number += 1
            name = f"{path.stem}-{number}"
        names[path] = name
        taken.add(name.lower())
    return names


def save_explanation(drawings: Drawings, folder: Path, source: bytes | None) -> None:
    """With the explained file as `source`, a Secondary Capture is written too."""
    overlays = folder / "overlays"
    overlays.mkdir(parents=True, exist_ok=True)
    # What an earlier explanation wrote here would pass for a part of this one.
    for stale in (*overlays.glob("image_to_*.png"), folder / _ANIMATION, folder / _CAPTURE):
        stale.unlink(missing_ok=True)
    (folder / "result.json").write_text(drawings.result.model_dump_json(), encoding="utf-8")
    (folder / "arrays.npz").write_bytes(as_npz(drawings.result))
    (folder / "report.png").write_bytes(drawings.report())
    for name, data in drawings.overlays():
        (overlays / f"{name}.png").write_bytes(data)
    if animation := drawings.animation():
        (folder / _ANIMATION).write_bytes(animation)
    if source is not None:
        (folder / _CAPTURE).write_bytes(drawings.capture(source))
