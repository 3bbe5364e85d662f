"""HTML pages that load nothing: their pictures and their style are inside them."""

import base64
from typing import Any

import jinja2
from PIL import Image

from whyserve.render.figures.pictures import png


def page(package: str, template: str, **values: Any) -> str:
    """A package's template, which may extend base.html. Every value is escaped."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name, ".") for name in (package, "whyserve.render.figures")])
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["percent"] = lambda value: "n/a" if value is None else f"{round(100 * value)}%"
    return templates.get_template(template).render(**values)


def address(image: Image.Image) -> str:
    return "data:image/png;base64," + base64.b64encode(png(image)).decode()
