"""Saying why PostgreSQL failed, in words that hold no password."""

import ssl

import asyncpg

LEDGER_SOURCE = "TOOLRAIL_POSTGRES"


def explain(error: BaseException, source: str) -> str:
    reason, advice = str(error) or "no answer in time", f"Check {source}"
    match error:
        case ssl.SSLCertVerificationError():
            reason = f"its certificate is not trusted: {error.verify_message}"
            advice = f"Check the host and sslrootcert in {source}"
        case asyncpg.TargetServerAttributeNotMatched():
            reason = "none of its hosts is the primary"
        case ssl.SSLError() | FileNotFoundError() | PermissionError():
            advice = f"Check the host, sslrootcert, sslcert and sslkey in {source}"
        case asyncpg.InsufficientPrivilegeError():
            advice = "docs/guides/deploy.md lists the grants that a role needs"
        case asyncpg.InvalidAuthorizationSpecificationError():
            advice = f"Check the user, password and sslmode in {source}"
        case asyncpg.ClientConfigurationError() if reason.startswith(("`ssl", "root certificate")):
            pass
        case ValueError() | OverflowError():
            return (
                f"{source[0].upper()}{source[1:]} must look like "
                "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with any of @ : / ? # % in the password percent-encoded."
            )
        case _ if source == LEDGER_SOURCE:
            advice += ", or run `toolrail up`"
    return f"Can't use PostgreSQL ({reason}). {advice}."
