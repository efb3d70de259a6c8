"""The names of a namespace's topics and consumer groups."""


class Names:
    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.results = f"{namespace}.results"
        self.notices = f"{namespace}.notices"
        self.dead_letters = f"{namespace}.dead-letters"
        self.set_aside = f"{namespace}.set-aside"
        self.catalog = f"{namespace}.catalog"

    def calls(self, toolset: str) -> str:
        return f"{self.namespace}.{toolset}.calls"

    def is_calls(self, topic: str) -> bool:
        return topic.startswith(f"{self.namespace}.") and topic.endswith(".calls")

    def marks(self, toolset: str) -> str:
        return f"{self.namespace}.{toolset}.marks"

    def feed(self, toolset: str) -> str:
        return f"{self.namespace}.{toolset}.feed"

    def group(self, toolset: str) -> str:
        return f"{self.namespace}.{toolset}.workers"

    def is_private(self, topic: str) -> bool:
        """Whether a call may name this topic for its reply."""
        ours = topic.endswith(".calls") or topic in (self.marks("results"), self.feed("results"))
        return topic.startswith(f"{self.results}.") and not ours

    def notices_beside(self, results_topic: str) -> str:
        return self.notices + results_topic.removeprefix(self.results)
