"""Where Java, the broker and PostgreSQL are: installed already, or else fetched into the cache."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from ..errors import ToolrailError
from .files import locked, staged
from .processes import output_of, run, tail

MIN_JAVA = 17
MIN_POSTGRES = 14
FETCHED_POSTGRES = 17

# Debian, Red Hat and Homebrew keep the server off PATH.
POSTGRES_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql@*/bin",
)
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def cache() -> Path:
    from platformdirs import user_cache_dir

    folder = os.environ.get("TOOLRAIL_CACHE") or user_cache_dir("toolrail")
    return Path(folder).expanduser().resolve()


def java_home() -> Path:
    for java in _java_candidates():
        report = output_of([java, "-XshowSettings:properties", "-version"])
        settings = dict(re.findall(r"^ +(\S+) = (.*)$", report, re.MULTILINE))
        if float(settings.get("java.specification.version", 0)) >= MIN_JAVA:
            return Path(settings["java.home"])
    raise ToolrailError(f"The Java in {cache()} does not run here. Install Java {MIN_JAVA}+.")


def postgres_binaries(major: int | None) -> Path:
    """The folder of a server's programs. Existing data needs the `major` version that wrote it."""
    for folder in _postgres_candidates(major or FETCHED_POSTGRES):
        version = re.search(r"\(PostgreSQL\) (\d+)", output_of([folder / "postgres", "--version"]))
        if version and (folder / "initdb").exists():
            found = int(version[1])
            if found == major or (major is None and found >= MIN_POSTGRES):
                return folder
    raise ToolrailError(
        f"The PostgreSQL in {cache()} does not run here. "
        f"Install PostgreSQL {major or FETCHED_POSTGRES}."
    )


def broker_jars(java_home: Path) -> Path:
    """The folder of the broker's jars. Maven fetches them, so that the user's mirrors apply."""
    pom = Path(__file__).with_name("pom.xml").read_bytes()
    jars = cache() / f"kafka-{hashlib.sha256(pom).hexdigest()[:12]}"
    if jars.exists():
        return jars
    mvn = shutil.which("mvn") or _fetch_java() / "mvn"
    with locked(cache()):
        if not jars.exists():
            with staged(jars) as draft:
                (draft / "pom.xml").write_bytes(pom)
                _copy_dependencies(mvn, java_home, project=draft)
    return jars


def _copy_dependencies(mvn: str | Path, java_home: Path, *, project: Path) -> None:
    from .progress import progress_bar
    from .trust import system_trust_options

    env = {"JAVA_HOME": str(java_home), "LC_ALL": "C.UTF-8"}
    if java_home.is_relative_to(cache()):
        trust = system_trust_options(java_home, project)
        env["MAVEN_OPTS"] = f"{trust} {os.environ.get('MAVEN_OPTS', '')}"
    options = ["-DincludeScope=runtime", "-DoutputDirectory=."]
    options.append(f"-Duser.home={Path.home()}")  # Java would ignore HOME
    with progress_bar("Kafka"):
        run(
            [mvn, "--batch-mode", "--quiet", COPY_DEPENDENCIES, *options],
            failure="Maven could not fetch Kafka. Check the network, or name a mirror "
            "in ~/.m2/settings.xml.",
            cwd=project,
            env=env,
        )


def _java_candidates() -> Iterator[Path]:
    if home := os.environ.get("JAVA_HOME"):
        yield Path(home, "bin/java")
    yield Path("java")
    yield _fetch_java() / "java"


def _postgres_candidates(major: int) -> Iterator[Path]:
    for name in ("postgres", "pg_ctl"):
        if program := shutil.which(name):
            yield Path(program).resolve().parent
    for pattern in POSTGRES_PLACES:
        yield from map(Path, sorted(glob(pattern), reverse=True))
    yield _fetch(f"postgresql-{major}", f"postgresql {major}.*")


def _fetch_java() -> Path:
    return _fetch(f"java-{MIN_JAVA}", f"openjdk {MIN_JAVA}.*", "maven 3.*")


def _fetch(name: str, *specs: str) -> Path:
    """The `bin` folder of some conda-forge packages, installed into the cache once."""
    prefix = cache() / name
    # Packages have their prefix written into them, so it cannot be staged and renamed.
    complete = prefix / "complete"
    if not complete.exists():
        with locked(cache()):
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                # In a process of its own, which Ctrl-C ends and no running event loop disturbs.
                done = subprocess.run(
                    [sys.executable, "-P", "-m", f"{__package__}.conda", prefix, *specs],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                )
                if done.returncode:
                    raise ToolrailError(
                        f"Could not fetch {name} from conda-forge. Check the network, or install "
                        f"{' and '.join(specs)} yourself.\n{tail(done.stdout)}"
                    )
                complete.touch()
    return prefix / "bin"
