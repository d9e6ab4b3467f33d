"""A way to the real API server that a test can break, without harm to the cluster's other users."""

import asyncio
import json
import threading
from urllib.parse import urlsplit


class Gateway:
    """Passes TCP on, and writes a kubeconfig that leads through it."""

    def __init__(self, cluster):
        config = json.loads(
            cluster.kubectl("config", "view", "--minify", "--flatten", "-o", "json")
        )
        target = config["clusters"][0]["cluster"]
        self._target = urlsplit(target["server"])
        self._loop, self._writers, self._deaf = asyncio.new_event_loop(), set(), set()
        self._gone = False
        self.bytes_sent = 0
        self._server = self._loop.run_until_complete(asyncio.start_server(self._carry, "127.0.0.1"))
        target["server"] = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        target.setdefault("tls-server-name", self._target.hostname)
        self.kubeconfig = cluster.shared / "gateway.kubeconfig"
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def __enter__(self):
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go_away()
        self._loop.call_soon_threadsafe(self._server.close)

    def go_away(self):
        self._gone = True
        for writer in list(self._writers):
            self._loop.call_soon_threadsafe(writer.transport.abort)

    def come_back(self):
        self._gone = False

    def lose_packets(self):
        """Connections that are open hear nothing more, not even that they are closed."""
        self._deaf |= self._writers

    async def _carry(self, reader, writer):
        if self._gone:
            writer.transport.abort()
            return
        answers, server = await asyncio.open_connection(
            self._target.hostname, self._target.port or 443
        )
        self._writers.add(writer)
        await asyncio.gather(
            self._copy(reader, server), self._copy(answers, writer), return_exceptions=True
        )
        self._writers.discard(writer)

    async def _copy(self, reader, writer):
        try:
            while data := await reader.read(2**16):
                self.bytes_sent += len(data) * (writer not in self._writers)
                if writer not in self._deaf:
                    writer.write(data)
        finally:
            if writer not in self._deaf:
                writer.close()
