"""ccl serve against ccl translate on a file: the rate under load, the wait for one sentence, errors and memory.

With --seconds 600 it is the test of endurance.
"""

import argparse
import asyncio
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from measure import hardware

from ccl_fairseq import Translator
from ccl_fairseq.files.lines import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", type=Path, help="a thousand or so different sentences")
    parser.add_argument("--clients", type=int, default=16, help="each sends its next sentence when it has an answer")
    parser.add_argument("--seconds", type=float, default=10, help="how long the load lasts")
    args = parser.parse_args()
    lines = list(read_lines(args.source))
    ccl = [sys.executable, "-m", "ccl_fairseq"]

    translator = Translator(args.model)  # converts the model, if that is still to do
    translator.translate_in_detail(lines[:1])
    start = time.perf_counter()
    translator.translate_in_detail(lines)
    loaded = len(lines) / (time.perf_counter() - start)
    start = time.perf_counter()
    subprocess.run([*ccl, "translate", args.model, args.source], capture_output=True, check=True)
    whole = len(lines) / (time.perf_counter() - start)

    with subprocess.Popen([*ccl, "serve", args.model, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(found[1]) for line in server.stderr or () if (found := re.search(r":(\d+)/$", line)))
            sentences = itertools.cycle(lines)
            alone = asyncio.run(_load(port, sentences, 1, 3))
            waits, megabytes = [], []
            for _ in range(10):
                waits += asyncio.run(_load(port, sentences, args.clients, args.seconds / 10))
                megabytes.append(int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.pid)])) / 1024)
        finally:
            server.terminate()

    rate = args.clients / statistics.mean(waits)
    print(f"{len(lines):,} sentences, on {hardware('cpu')}, in sentences a second:")
    print(f"ccl translate on the file: {whole:.0f}, and without its start-up {loaded:.0f}")
    print(f"ccl serve with {args.clients} clients: {rate:.0f}, which is {rate / whole:.0%} and {rate / loaded:.0%}")
    median, slow = statistics.median(alone), statistics.quantiles(alone, n=20)[-1]
    print(f"One client waits {1000 * median:.0f} ms (median), and {1000 * slow:.0f} ms (95th percentile)")
    print(f"{len(waits):,} requests, no error. MB after each tenth:", *(f"{each:.1f}" for each in megabytes))


async def _load(port: int, sentences: Iterator[str], clients: int, seconds: float) -> list[float]:
    """Return how long each request took. Any error ends the benchmark."""
    waits, end = [], time.perf_counter() + seconds

    async def client() -> None:  # on a bare socket, to leave the cores to the server
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start := time.perf_counter()) < end:
            body = json.dumps({"q": next(sentences)})
            head = f"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            writer.write(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
            length = re.findall(rb"Content-Length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[0]
            if "translatedText" not in (answer := json.loads(await reader.readexactly(int(length)))):
                raise SystemExit(f"The server answered {answer}.")
            waits.append(time.perf_counter() - start)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return waits


if __name__ == "__main__":
    main()
