"""A model that plays fixed turns."""

from toolrail.producers import ToolCall, Turn


def call(tool, **arguments):
    return ToolCall(tool, arguments)


class Script:
    """A turn is a Turn, a text, a call or a list of calls. After the last it says "Done."."""

    def __init__(self, *turns):
        self.turns = turns
        self.seen = []

    async def respond(self, conversation):
        self.seen.append(conversation)
        number = len(conversation.steps)
        turn = self.turns[number] if number < len(self.turns) else "Done."
        if isinstance(turn, Turn):
            return turn
        if isinstance(turn, str):
            return Turn(text=turn)
        return Turn(calls=tuple(turn) if isinstance(turn, list) else (turn,))

    @property
    def told(self):
        return [answer.text for step in self.seen[-1].steps for answer in step.answers]
