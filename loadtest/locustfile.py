"""Locust users that check each answer as well as its status. `python -m loadtest.run` starts them."""

import random
import sys
import time
from argparse import ArgumentParser
from functools import cache
from pathlib import Path
from typing import Any

from locust import FastHttpUser, between, events, task

sys.path.insert(0, str(Path(__file__).parents[1]))  # Locust adds only this file's own folder.

from loadtest.answers import fault_in, read_cases
from loadtest.servers import ROOT
from whyserve.core.settings import read_settings

_cases = cache(read_cases)


@events.init_command_line_parser.add_listener  # type: ignore[untyped-decorator]
def add_options(parser: ArgumentParser, **_: Any) -> None:
    parser.add_argument("--model", default="digits", help="A shipped model, or the folder of the one that is served.")
    parser.add_argument("--images", default=str(ROOT / "examples"), help="A folder of images to send.")


class Caller(FastHttpUser):
    abstract = True
    network_timeout = 700

    def on_start(self) -> None:
        options, key = self.environment.parsed_options, read_settings().api_key
        self.cases = _cases(options.model, Path(options.images))
        self.headers = {"Content-Type": "application/octet-stream"}
        if key:
            self.headers["Authorization"] = f"Bearer {key.get_secret_value()}"

    def ask(self, route: str) -> None:
        case, pause = random.choice(self.cases), 0
        client: Any = self.client  # Its annotations leave out bytes, which it takes.
        request = client.post(
            f"{route}?model={case.model}", data=case.image, headers=self.headers, name=route, catch_response=True
        )
        with request as response:
            if response.status_code == 429 and (pause := int(response.headers.get("Retry-After", 0))):
                # A right answer under overload. It gets a row of its own, or it would flatter the latency.
                response.request_meta["name"] = f"{route} (429)"
                response.success()
            elif response.status_code != 200:
                response.failure(f"status {response.status_code}")
            elif fault := fault_in(route, case, response.content):
                response.failure(fault)
        time.sleep(pause)


class PredictUser(Caller):
    weight = 4
    wait_time = between(0.01, 0.1)

    @task
    def predict(self) -> None:
        self.ask("/predict")


class ExplainUser(Caller):
    wait_time = between(1, 3)

    @task
    def explain(self) -> None:
        self.ask("/explain")


class MixedUser(Caller):
    weight = 2
    wait_time = between(0.05, 0.5)

    @task(20)
    def predict(self) -> None:
        self.ask("/predict")

    @task
    def explain(self) -> None:
        self.ask("/explain")
