from toolrail.contracts.redaction import Redactor


def test_secrets_that_begin_alike_or_overlap_are_masked_whole():
    tokens = {"access": "eyJhbGciOiJI.access.long-signature", "refresh": "eyJhbGciOiJI.refresh.sig"}
    redactor = Redactor(["tokens", "pin"], {"tokens": tokens, "pin": "signature-77"})
    text = f"{tokens['refresh']} is not {tokens['access']}-77."
    assert redactor.text(text) == "[redacted] is not [redacted]."
