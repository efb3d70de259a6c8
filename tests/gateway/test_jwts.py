import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.gateway.front import Front, problem
from tests.support.desk import dead_address
from toolrail.infra.errors import ToolrailError
from toolrail.ops.gateway.jwts import Jwts
from toolrail.ops.gateway.settings import GatewaySettings

KEY = ec.generate_private_key(ec.SECP256R1())
CLAIMS = {"iss": "idp", "aud": "toolrail", "sub": "ann", "tenant": "acme"}


class Jwks(BaseHTTPRequestHandler):
    def do_GET(self):
        public = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
        self.send_response(500 if self.server.failing else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": [public | {"kid": "k"}]}).encode())


@pytest.fixture
def idp():
    with HTTPServer(("127.0.0.1", 0), Jwks) as server:
        server.failing = True
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def token(key=KEY, algorithm="ES256", kid="k", roles=("submit", "support"), **changes):
    claims = CLAIMS | {"exp": time.time() + 600, "realm": {"roles": roles}} | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(claims, key, algorithm, {"kid": kid} if kid else None)


async def test_a_jwt_is_checked_and_names_the_principal(fleet, idp):
    front = Front(fleet)
    await fleet.serve(front.till.toolset)
    await front.open(
        jwks_url=f"http://127.0.0.1:{idp.server_port}/keys",
        jwt_issuer="idp",
        jwt_audience="toolrail",
        jwt_roles_claim="realm.roles",
    )
    ann = front.holding(token())
    assert problem(await ann.get("/v1/tools")) == (503, "unavailable")
    idp.failing = False
    assert (await ann.submit("1", "echo")).json()["output"]["principal"] == {
        "id": "ann",
        "tenant": "acme",
        "roles": ["submit", "support"],
        "attributes": {},
    }
    for refused in (
        token(iss="other"),
        token(aud="other"),
        token(aud=None),
        token(exp=time.time() - 60),
        token(exp=None),
        token(sub=None),
        token(sub=""),
        token(tenant=["acme"]),
        token(kid="other"),
        token(ec.generate_private_key(ec.SECP256R1())),
        token("a shared secret that is long enough", "HS256"),
        token(None, "none"),
    ):
        assert problem(await front.holding(refused).get("/v1/tools")) == (401, "bad_token")
    assert problem(await front.holding(token(roles=None)).get("/v1/tools"))[0] == 403
    no_tenant = front.holding(token(roles="operate approve", tenant=None))
    assert problem(await no_tenant.get("/v1/fleet"))[0] == 403
    assert (await no_tenant.get("/v1/calls")).json()["items"] == []

    challenge = (await front.anyone.post("/v1/mcp")).headers["www-authenticate"]
    metadata = (await front.anyone.get(challenge.split('resource_metadata="')[1][:-1])).json()
    assert metadata["resource"] == f"{front.url}/v1/mcp"
    assert metadata["authorization_servers"] == ["idp"]


def checker(idp, **settings):
    idp.failing, url = False, f"http://127.0.0.1:{idp.server_port}/keys"
    settings |= {"jwt_issuer": "idp", "jwt_audience": "toolrail", "jwt_roles_claim": "realm.roles"}
    return Jwts(url, GatewaySettings.load(jwks_url=url, **settings))


async def test_tokens_as_other_providers_write_them(idp):
    jwts, cognito = checker(idp), checker(idp, jwt_audience_claim="client_id")
    assert (await jwts.caller(token(kid=None, tenant=42))).principal.tenant == "42"
    zitadel = {"submit": {"acme": "acme.example"}, "operate": {"evil": "e.example"}, "x": False}
    assert (await jwts.caller(token(roles=zitadel))).roles == {"submit"}
    assert (await cognito.caller(token(aud=None, client_id="toolrail"))).principal.id == "ann"
    for who, refused in [
        (jwts, token(ec.generate_private_key(ec.SECP256R1()), kid=None)),
        (jwts, token(tenant=True)),
        (jwts, token(aud="toolrail-2")),
        (jwts, token(aud=None, client_id="toolrail")),
        (cognito, token(client_id="other")),
    ]:
        with pytest.raises(ValueError, match=r"."):
            await who.caller(refused)


async def test_a_known_key_does_not_wait_for_a_silent_provider(idp):
    jwts = checker(idp)
    await jwts.caller(token())
    keys = jwts._keys
    with dead_address(silent=True) as silent:
        keys._url = f"http://{silent}"
        keys._fetched_at = keys._tried_at = time.monotonic() - 1000
        assert (await jwts.caller(token())).principal.id == "ann"
        assert not keys._fetching.done()
        keys._fetching.cancel()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"jwks_url": "https://idp.example/keys"}, "TOOLRAIL_JWT_AUDIENCE"),
        ({"jwks_url": "http://idp.example", "jwt_issuer": "i", "jwt_audience": "a"}, "https://"),
        ({"gateway_rate": "fast"}, "TOOLRAIL_GATEWAY_RATE: 'fast' is no rate"),
    ],
)
def test_settings_that_would_not_be_safe_are_refused(settings, words):
    with pytest.raises(ToolrailError, match=words):
        GatewaySettings.load(**settings)
