"""A bounded, headless load test of a server that it starts on loopback."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from loadtest.servers import ROOT, WHYSERVE, serving


def main(
    out: Annotated[Path, typer.Option(help="The folder for the report.")] = Path("runs/load"),
    users: Annotated[int, typer.Option(min=1, max=1000, help="In the ratio 4 predict : 1 explain : 2 mixed.")] = 14,
    seconds: Annotated[int, typer.Option(min=1, max=3600)] = 30,
    model: Annotated[str, typer.Option(help="A shipped model's name, or a bundle's folder.")] = "digits",
    images: Annotated[Path, typer.Option(exists=True, file_okay=False, help="What to send.")] = ROOT / "examples",
) -> None:
    """Write report.html and CSV files. The exit status is 1 if any answer was wrong."""
    out.mkdir(parents=True, exist_ok=True)
    model = str(Path(model).resolve()) if Path(model).is_dir() else model
    with serving([*WHYSERVE, "--model", model], out / "server.log") as server:
        command = [sys.executable, "-m", "locust", "--locustfile", str(Path(__file__).with_name("locustfile.py"))]
        command += ["--headless", "--only-summary", "--host", server.url, "--model", model, "--images", str(images)]
        command += ["--users", str(users), "--spawn-rate", str(users), "--run-time", f"{seconds}s"]
        command += ["--stop-timeout", "60", "--html", str(out / "report.html"), "--csv", str(out / "load")]
        status = subprocess.run(command, check=False, timeout=seconds + 300).returncode
    print(f"Wrote {out / 'report.html'}")
    raise typer.Exit(status)


if __name__ == "__main__":
    typer.run(main)
