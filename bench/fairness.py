"""What a bulk job costs a short query, and the query the job, with MiniLM."""

import argparse
import contextlib
import functools
import random
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator

import lengthwise
from harness.interference import interfere
from harness.minilm import export_minilm
from harness.paths import PROSE_FILE, REPOSITORY
from harness.server import Server
from harness.table import format_table

QUERY = "why do bees swarm"


def documents(count: int, words: tuple[int, int] = (20, 150)) -> list[str]:
    """`words` is the least and the most that one has."""
    prose, draw = PROSE_FILE.read_text().split(), random.Random(0)
    return [" ".join(draw.choices(prose, k=draw.randint(*words))) for _ in range(count)]


@contextlib.contextmanager
def proxy(program: str, address: str, names_callers: bool) -> Iterator[str]:
    """HAProxy on loopback, sharing its connections to the server as the shipped file has it do."""
    shipped = (REPOSITORY / "deploy/haproxy.cfg").read_text()
    wanted = "http-reuse|option forwarded" if names_callers else "http-reuse"
    options = "\n".join(re.findall(rf"^ +(?:{wanted}) .*", shipped, re.MULTILINE))
    with socket.create_server(("127.0.0.1", 0)) as free:
        front = free.getsockname()
    with tempfile.NamedTemporaryFile("w") as config:
        config.write(
            f"global\n nbthread 1\nlisten calls\n mode http\n{options}\n timeout connect 1s\n"
            f" timeout client 1h\n timeout server 1h\n bind 127.0.0.1:{front[1]} proto h2\n"
            f" server replica {address} proto h2\n"
        )
        config.flush()
        with subprocess.Popen([program, "-db", "-f", config.name]) as process:
            try:
                time.sleep(1)
                yield f"127.0.0.1:{front[1]}"
            finally:
                process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of queries, beside each job")
    parser.add_argument("--haproxy", default=shutil.which("haproxy"), help="version 2.8 or later")
    options = parser.parse_args()
    texts = documents(2048)
    calls = [texts[first : first + 32] for first in range(0, len(texts), 32)]
    ways: dict[str, Callable[[lengthwise.Client], object]] = {
        "One request of 2,048 texts": lambda client: client.infer(texts),
        "64 calls of 32 on one connection": lambda client: client.map(calls),
    }
    rows = [["The job", "p99 ms alone", "beside it", "Batch ms", "Batches added", "Job's rate"]]
    with Server(export_minilm().folder) as server, contextlib.ExitStack() as stack:
        routes = [(name, way, server.address) for name, way in ways.items()]
        many = ways["64 calls of 32 on one connection"]
        for how, names in (("as shipped", True), ("with no Forwarded header", False)):
            if options.haproxy:
                address = stack.enter_context(proxy(options.haproxy, server.address, names))
                routes.append((f"Those through HAProxy, {how}", many, address))
        for name, way, address in routes:
            with lengthwise.Client(address) as bulk, lengthwise.Client(address) as short:
                job, query = functools.partial(way, bulk), functools.partial(short.infer, QUERY)
                found = interfere(server, job, query, options.seconds)
            times = (found.p99_alone, found.p99_beside, found.batch)
            rows.append([name, *(f"{1e3 * x:.1f}" for x in times)])
            rows[-1] += [f"{found.batches_added:.1f}", f"{found.bulk_rate:.0%}"]
    print(format_table(rows))


if __name__ == "__main__":
    main()
