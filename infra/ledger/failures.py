"""Saying why PostgreSQL failed, in words that hold no password."""

import ssl

import asyncpg


def explain(error: BaseException) -> str:
    reason, advice = str(error) or "no answer in time", "Check TOOLRAIL_POSTGRES"
    match error:
        case ssl.SSLCertVerificationError():
            reason = f"its certificate is not trusted: {error.verify_message}"
            advice = "Check the host and sslrootcert in TOOLRAIL_POSTGRES"
        case ssl.SSLError() | FileNotFoundError() | PermissionError():
            advice = "Check the host, sslrootcert, sslcert and sslkey in TOOLRAIL_POSTGRES"
        case asyncpg.InsufficientPrivilegeError():
            advice = "docs/deploy.md lists the grants that a role needs"
        case asyncpg.InvalidAuthorizationSpecificationError():
            advice = "Check the user, password and sslmode in TOOLRAIL_POSTGRES"
        case asyncpg.ClientConfigurationError() if reason.startswith(("`ssl", "root certificate")):
            pass
        case ValueError() | OverflowError():
            return (
                "TOOLRAIL_POSTGRES must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with any of @ : / ? # % in the password percent-encoded."
            )
        case _:
            advice += ", or run `toolrail up`"
    return f"Can't use PostgreSQL ({reason}). {advice}."
