"""Finding the file that a table's cell names."""

import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

from whyserve.datasets.files import has_image_suffix
from whyserve.datasets.masks import masks_among, stem_of
from whyserve.datasets.scans import files_below, takes_folders
from whyserve.images.readers.base import ReadOptions


def _loose(name: str) -> str:
    """A name without its case, or the leading zeros that a spreadsheet drops from a number."""
    return str(int(name)) if name.isdecimal() and len(name) < 100 else name.casefold()


class FileIndex:
    """The files below a folder, by any tail of their paths, with or without the suffix.

    Where a scan may be several files, its folder can be named too.
    """

    def __init__(self, root: Path, options: ReadOptions) -> None:
        self.root = root
        self.images: list[Path] = []
        self._whole: dict[str, Path] = {}
        self._exact: dict[str, list[Path]] = defaultdict(list)
        self._loose: dict[str, list[Path]] = defaultdict(list)
        files = list(files_below(root))
        folders = {
            parent for path in files for parent in path.parents if parent != root and parent.is_relative_to(root)
        }
        folders = folders if takes_folders(options) else set()
        for path in (*files, *sorted(folders)):
            relative = PurePosixPath(unicodedata.normalize("NFC", path.relative_to(root).as_posix()))
            self._whole[str(relative)] = path
            spellings = [relative]
            if has_image_suffix(path) and path not in folders:
                self.images.append(path)
                spellings.append(relative.with_name(unicodedata.normalize("NFC", stem_of(path))))
            for tail in ("/".join(each.parts[at:]) for each in spellings for at in range(len(each.parts))):
                self._exact[tail].append(path)
                self._loose[_loose(tail)].append(path)
        self.masks = masks_among([*self.images, *folders], root, anywhere=True)
        self._are_masks = {mask for masks in self.masks.values() for mask in masks}

    def find(self, name: str, is_mask: bool = False) -> list[Path]:
        """The closest matches: one if the name is clear. An image and its mask may have the same name."""
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        name = "/".join(parts)
        if name in self._whole:
            return [self._whole[name]]
        if found := self._exact.get(name) or self._loose.get(_loose(name)):
            found = [each for each in found if not any(other.parent == each for other in found)]
            return [each for each in found if (each in self._are_masks) == is_mask] or found
        # A longer path, such as one from another computer, must end in a file's whole path here.
        tails = ("/".join(parts[at:]) for at in range(1, len(parts)))
        return next(([self._whole[tail]] for tail in tails if tail in self._whole), [])
