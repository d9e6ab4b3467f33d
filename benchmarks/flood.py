"""How long one user's submission takes while another user floods the manager.

    sudo .venv/bin/python -m benchmarks.flood

The users come from a real OpenLDAP, and call over TCP with their tokens.
"""

import asyncio
import multiprocessing
import statistics
import time

import aiohttp

from tests.people import Site

CONNECTIONS = 64
WAITING = 10_000
HELD = {"command": ["true"], "hold": True}
FLOODS = {
    "listings of 10,000 jobs": ("GET", f"/jobs?limit={WAITING}", None),
    "submissions": ("POST", "/jobs", HELD),
}


def flood(url, token, count, method, path, body):
    numbers = iter(range(count))

    async def connection(session):
        for _ in numbers:
            async with session.request(method, f"{url}/api/v1{path}", json=body) as answer:
                await answer.read()

    async def all_at_once():
        headers = {"Authorization": f"Bearer {token}"}
        async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
            await asyncio.gather(*(connection(session) for _ in range(CONNECTIONS)))

    asyncio.run(all_at_once())


def submission_times(person):
    times = []
    for _ in range(40):
        time.sleep(0.1)
        began = time.perf_counter()
        person.submit(**HELD)
        times.append(1000 * (time.perf_counter() - began))
    return f"median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms"


def main():
    with Site('backend = "simulated"') as site:
        site.manager.clear = lambda: None  # a deep queue is not worth cancelling
        flood(site.url, site.alice.token, WAITING, *FLOODS["submissions"])
        print(f"No flood: {submission_times(site.bob)}")
        for name, request in FLOODS.items():
            arguments = (site.url, site.alice.token, 10**9, *request)
            flooder = multiprocessing.get_context("spawn").Process(target=flood, args=arguments)
            flooder.start()
            time.sleep(3)
            print(f"{CONNECTIONS} connections of {name}: {submission_times(site.bob)}", flush=True)
            assert flooder.is_alive()
            flooder.kill()
            site.alice.get("/jobs", limit=1)  # her turn comes when her other listings are done


if __name__ == "__main__":
    main()
