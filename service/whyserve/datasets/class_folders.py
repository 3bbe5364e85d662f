"""Data sets with a folder for each class."""

from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from whyserve.core.errors import DataError
from whyserve.core.types import Progress
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.files import LabelledFile, has_image_suffix, read_entries
from whyserve.datasets.folder_names import is_image_folder, is_mask_folder, is_split, part_named, patient_folders
from whyserve.datasets.masks import masks_among
from whyserve.datasets.scans import files_below, scans_below, subfolders
from whyserve.datasets.stack import ImageStack


class _ClassFolder(NamedTuple):
    path: Path
    label: str
    part: str | None


def read_class_folders(root: Path, stack: ImageStack, progress: Progress, find_patients: bool = True) -> Dataset:
    """ROOT/CLASS/FILE, with a split's parts above or below the classes, and folders of masks or patients."""
    files = list(files_below(root))
    are_masks = {mask for some in masks_among(files, root).values() for mask in some}
    folders = _class_folders(root, {parent for mask in are_masks for parent in mask.parents})
    scans = {folder: scans_below(folder.path, stack.read_options) for folder in folders}
    if empty := [folder.path for folder, paths in scans.items() if not paths]:
        raise DataError(f"The class folder {empty[0]} is empty. Add images, or remove it.")
    inside = {folder.path for folder in folders}
    outside = [path for path in files if inside.isdisjoint(path.parents) and has_image_suffix(path)]
    masks = masks_among([*(path for paths in scans.values() for path in paths), *outside], root)
    used = {mask for some in masks.values() for mask in some}
    strays, entries, places = [path for path in outside if path not in used], [], []
    for folder, path in ((folder, path) for folder, paths in scans.items() for path in paths if path not in used):
        if any(map(is_mask_folder, path.relative_to(folder.path).parts[:-1])):
            strays.append(path)
            continue
        name = path.relative_to(root).as_posix()
        entries.append(LabelledFile(path, name, folder.label, part=folder.part, masks=masks.get(path, ())))
        places.append(PurePosixPath(path.relative_to(folder.path).as_posix()))
    if not entries:
        raise DataError(f"{root} has no class folders and no CSV file. Give each class a folder, or pass --csv.")
    entries, notes = _with_patients(entries, places) if find_patients else (entries, ())
    return replace(read_entries(entries, stack, progress, [_stray(path, root) for path in strays]), notes=notes)


def _class_folders(root: Path, with_masks: set[Path]) -> list[_ClassFolder]:
    """`with_masks` are the folders that hold some image's mask."""

    def below(parent: Path) -> list[Path]:
        found = [each for each in subfolders(parent) if not (is_mask_folder(each.name) and each in with_masks)]
        return below(found[0]) if len(found) == 1 and is_image_folder(found[0].name) else found

    def parts_of(folders: list[Path]) -> dict[Path, str | None]:
        parts = {folder: part_named(folder.name) for folder in folders}
        if others := [folder for folder, part in parts.items() if part is None]:
            raise DataError(
                f"{others[0].parent} holds a split, and {others[0].name} is not train, val or test. Move it out."
            )
        return parts

    top = below(root)
    if is_split([each.name for each in top]) and any(part_named(each.name) and below(each) for each in top):
        return [_ClassFolder(each, each.name, part) for folder, part in parts_of(top).items() for each in below(folder)]
    if {"train"} < {part_named(each.name) for each in top} - {None}:
        raise DataError(
            f"{root} holds a split, with no class folders in it, so there are no labels. Give each class a folder "
            "inside each part, or pass --csv."
        )
    if top and all(is_split([each.name for each in below(folder)]) for folder in top):
        return [
            _ClassFolder(each, folder.name, part) for folder in top for each, part in parts_of(below(folder)).items()
        ]
    return [_ClassFolder(folder, folder.name, None) for folder in top]


def _with_patients(
    entries: list[LabelledFile], places: list[PurePosixPath]
) -> tuple[list[LabelledFile], tuple[str, ...]]:
    """`places` are the entries' paths below their class folders. Also returns what to tell the user."""
    if found := patient_folders(places, [str(entry.label) for entry in entries]):
        grouped = [
            replace(each, group=name or f"alone: {each.name}") for each, name in zip(entries, found, strict=True)
        ]
        return grouped, (f"Each subfolder, such as {max(found)}, counts as one patient.",)
    is_divided = len({place.parent for place in places}) > 1
    return entries, ("The classes' subfolders are too few to be patients, so they are not groups.",) * is_divided


def _stray(path: Path, root: Path) -> str:
    place = path.relative_to(root)
    is_mask = any(map(is_mask_folder, place.parts[:-1]))
    cause = "it is in a folder of masks, and no one image has its name" if is_mask else "it is in no class folder"
    return f"{place.as_posix()}: {cause}"
