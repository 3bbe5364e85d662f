import asyncio

from whyserve.core.errors import BusyError, UnavailableError
from whyserve.core.problem import problem_of
from whyserve.core.stream import problem_line
from whyserve.serving.gateway.coalescing import Coalescer


def send_all(jobs, most_jobs):
    """Each one-byte job's answer, and the calls that were made. The runner refuses ? and dies at !."""
    calls = []

    async def runner(body):
        calls.append(body)
        yield b""
        for job in body:
            if job == ord("!"):
                raise UnavailableError("lost")
            yield problem_line(problem_of(BusyError("full"))) if job == ord("?") else bytes([job]).upper()

    async def main():
        coalescer = Coalescer(runner, most_jobs)
        return await asyncio.gather(*(coalescer.send(bytes([job])) for job in jobs), return_exceptions=True)

    return [type(answer) if isinstance(answer, Exception) else answer.result for answer in asyncio.run(main())], calls


def test_the_first_job_is_sent_alone_and_the_rest_share_calls():
    assert send_all(b"abcdef", 3) == ([b"A", b"B", b"C", b"D", b"E", b"F"], [b"a", b"bcd", b"ef"])


def test_a_refusal_fails_its_own_job_and_a_lost_call_those_still_unanswered():
    assert send_all(b"ab?c!d", 9)[0] == [b"A", b"B", BusyError, b"C", UnavailableError, UnavailableError]
