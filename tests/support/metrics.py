"""Reading Prometheus' text format, and a worker's port."""

import httpx
from prometheus_client.parser import text_string_to_metric_families


class Samples:
    def __init__(self, text):
        text = text.decode() if isinstance(text, bytes) else text
        self.all = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def __call__(self, name, **labels):
        """The sum of the samples that have these labels, or None if there is none."""
        found = [s.value for s in self.all if s.name == name and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    def labels(self, name, label):
        return {s.labels[label] for s in self.all if s.name == name}


def get(port, path):
    """It blocks, so it also works from a tool that blocks the event loop."""
    return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, verify=False)


def problems(port, path="/readyz"):
    answer = get(port, path)
    found = answer.json()["problems"]
    assert answer.status_code == (503 if found else 200)
    return found
