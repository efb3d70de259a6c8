from pydantic import BaseModel, RootModel, SecretStr
from typing_extensions import TypeAliasType

from toolrail.contracts.redaction import Redactor, sensitive_names

Token = TypeAliasType("Token", SecretStr)
Tree = TypeAliasType("Tree", "list[Tree] | int")


def test_secrets_that_begin_alike_or_overlap_are_masked_whole():
    tokens = {"access": "eyJhbGciOiJI.access.long-signature", "refresh": "eyJhbGciOiJI.refresh.sig"}
    redactor = Redactor(["tokens", "pin"], {"tokens": tokens, "pin": "signature-77"})
    text = f"{tokens['refresh']} is not {tokens['access']}-77."
    assert redactor.text(text) == "[redacted] is not [redacted]."


def test_a_secret_is_found_behind_a_name_or_in_a_tuple():
    class Login(BaseModel):
        properties: str
        password: SecretStr

    class Arguments(BaseModel):
        alias: Token | None
        root: RootModel[SecretStr]
        pair: tuple[str, SecretStr]
        login: Login
        tree: Tree

    assert sensitive_names(Arguments.model_json_schema()) == {"alias", "root", "pair", "password"}
