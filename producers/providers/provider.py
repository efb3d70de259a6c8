"""Models by name. A provider's SDK is imported only when it is named."""

from ...infra.errors import ToolrailError
from ..agent.model import Conversation, Model, Turn


class Provider:
    def __init__(self, name: str) -> None:
        self._model = _model_named(name)

    async def respond(self, conversation: Conversation) -> Turn:
        return await self._model.respond(conversation)


def _model_named(name: str) -> Model:
    provider, _, model = name.partition(":")
    if provider != "openai-chat" or not model:
        raise ToolrailError(
            f"Unknown model {name!r}. Write openai-chat:NAME, "
            "for OpenAI or any server that speaks Chat Completions."
        )
    try:
        from .openai_chat import OpenAIChat
    except ModuleNotFoundError as error:
        if error.name != "openai":
            raise
        raise ToolrailError(
            "openai-chat models need the openai extra: pip install 'toolrail[openai]'"
        ) from None
    return OpenAIChat(model)
