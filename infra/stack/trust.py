"""A fetched Java ignores the system's certificate authorities, such as a company proxy's."""

import ssl
import tempfile
from pathlib import Path

from .processes import run

# keytool takes one certificate a run, and a bundle has well over a hundred.
CONVERTER = """
import java.io.*;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;

class Converter {
    public static void main(String[] paths) throws Exception {
        var store = KeyStore.getInstance("JKS");
        store.load(null, null);
        var reader = CertificateFactory.getInstance("X.509");
        for (var certificate : reader.generateCertificates(new FileInputStream(paths[0])))
            store.setCertificateEntry("authority-" + store.size(), certificate);
        try (var out = new FileOutputStream(paths[1])) {
            store.store(out, new char[0]);
        }
    }
}
"""


def system_trust_options(java_home: Path, cwd: Path) -> str:
    """JVM options that make a program run in `cwd` trust the authorities that Python does."""
    bundle = ssl.get_default_verify_paths().cafile
    if bundle is None:
        return ""
    with tempfile.NamedTemporaryFile("w", suffix=".java") as source:
        print(CONVERTER, file=source, flush=True)
        run(
            [java_home / "bin/java", source.name, Path(bundle).resolve(), "trust.jks"],
            failure=f"Java could not read the certificates in {bundle}. Check SSL_CERT_FILE.",
            cwd=cwd,
            env={"LC_ALL": "C.UTF-8"},
        )
    return "-Djavax.net.ssl.trustStore=trust.jks"
