"""Reading Prometheus' text format."""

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
