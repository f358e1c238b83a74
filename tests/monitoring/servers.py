"""Real Prometheus servers on loopback. Only intervals and addresses differ from what is shipped."""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress

import httpx
import yaml

from tests.daemon.daemon import free_port
from tests.monitoring.shipped import PROMETHEUS, load


class _Server:
    def __init__(self, folder, config, *flags, **environment):
        (folder / "config.yml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        usual = ["--config.file=config.yml", f"--web.listen-address={self.address}"]
        self._process = subprocess.Popen(
            ["prometheus", "--log.level=warn", *usual, *flags],
            cwd=folder,
            env=os.environ | environment,
        )

    def close(self):
        self._process.kill()
        self._process.wait()


class Prometheus(_Server):
    """It scrapes `targets`, and receives what agents push."""

    def __init__(self, folder, targets=()):
        config = load(PROMETHEUS / "prometheus.yml")
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        shutil.copytree(PROMETHEUS, folder)
        (folder / "targets.json").write_text(json.dumps(targets))
        super().__init__(
            folder, config, "--storage.tsdb.path=data", "--web.enable-remote-write-receiver"
        )
        self._http = httpx.Client(base_url=f"http://{self.address}", timeout=60, trust_env=False)

    def close(self):
        super().close()
        self._http.close()

    def series(self, expression, **at):
        """The labels of each series that has a number. None, while Prometheus starts."""
        found = self._query(expression, **at)
        return found and [each["metric"] for each in found if each["value"][1] != "NaN"]

    def values(self, expression, label):
        found = self._query(expression) or ()
        return {each["metric"][label]: float(each["value"][1]) for each in found}

    def firing(self):
        alerts = self.series('ALERTS{alertstate="firing"}')
        return {(alert["alertname"], alert["instance"], alert.get("model")) for alert in alerts}

    def _query(self, expression, **at):
        assert self._process.poll() is None
        with suppress(httpx.ConnectError):
            answer = self._http.get("/api/v1/query", params={"query": expression, **at})
            if answer.status_code != 503:
                assert answer.is_success, f"{expression}: {answer.text}"
                return answer.json()["data"]["result"]
        return None


class Agent(_Server):
    """Prometheus in agent mode beside a daemon. The daemon's folder gives the host's name."""

    def __init__(self, daemon, receiver, interval):
        config = load(PROMETHEUS / "agent.yml")
        config["global"]["scrape_interval"] = interval
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{daemon.port}"]
        (remote,) = config["remote_write"]
        remote["url"] = f"http://{receiver.address}/api/v1/write"
        remote["queue_config"] |= {"batch_send_deadline": "1s", "max_backoff": "1s"}
        unit = (PROMETHEUS / "prometheus-agent.service").read_text()
        mode = re.search(r"^ExecStart=prometheus (\S+)", unit, re.M)[1]
        flags = mode, "--storage.agent.path=wal"
        super().__init__(daemon.folder, config, *flags, HOSTNAME=daemon.folder.name)
