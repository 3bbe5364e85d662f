"""Locust users that mix both models of scans, volumes and bad files. `python -m loadtest.soak` starts them."""

import itertools
import json
import random
import sys
from argparse import ArgumentParser
from functools import cache
from pathlib import Path
from typing import Any

import gevent
from locust import FastHttpUser, events, task
from locust.exception import StopUser

sys.path.insert(0, str(Path(__file__).parents[1]))  # Locust adds only this file's own folder.

from loadtest.soak import Sample, read_samples

_samples = cache(read_samples)
_numbers = itertools.count()


@events.init_command_line_parser.add_listener  # type: ignore[untyped-decorator]
def add_options(parser: ArgumentParser, **_: Any) -> None:
    parser.add_argument("--samples", help="The folder of requests that loadtest.soak wrote.")
    parser.add_argument("--requests", type=int, default=10_000)


class MixedUser(FastHttpUser):
    network_timeout = 700

    @task
    def ask(self) -> None:
        options = self.environment.parsed_options
        if (number := next(_numbers)) >= options.requests:
            if number == options.requests + options.num_users - 1:  # The last user to finish ends the run.
                gevent.spawn_later(0.1, self.environment.runner.quit)
            raise StopUser
        samples: list[Sample] = _samples(Path(options.samples))
        (sample,) = random.Random(number).choices(samples, [each.weight for each in samples])
        client: Any = self.client  # Its annotations leave out bytes, which it takes.
        headers = {"Content-Type": "application/octet-stream", "Accept": sample.accept}
        with client.post(
            sample.path, data=sample.body, headers=headers, name=sample.name, catch_response=True
        ) as response:
            if response.status_code != sample.status:
                response.failure(f"status {response.status_code}")
            elif sample.label and json.loads(response.content)["prediction"]["label"] != sample.label:
                response.failure("the label is not this scan's")
            else:
                response.success()
