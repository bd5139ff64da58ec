"""Real servers for the tests, installed from conda-forge and run on loopback.

Each can be stopped, started again on the same port and data, and paused.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

PACKAGES = ["opensearch=3.5.0", "valkey-server", "docker-compose"]
IS_ROOT = os.geteuid() == 0


def skip_or_fail(reason):
    """Skip the test; in CI, where every server is required, fail it."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def get_cache_directory():
    # OpenSearch cannot run as root, and the user `nobody` may lack access to root's checkout.
    directory = Path("/var/cache/newsstand") if IS_ROOT else Path(__file__).parents[2] / ".servers"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def get_conda_environment(name="conda", packages=PACKAGES):
    """Return the directory of a conda environment with `packages`, installing it if needed."""
    if configured_path := os.environ.get("NEWSSTAND_TEST_SERVERS"):
        return Path(configured_path)
    directory = get_cache_directory() / name
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "complete").exists():
            _install_servers(directory, packages)
    return directory


def _install_servers(directory, packages):
    alternative = "or set NEWSSTAND_TEST_OPENSEARCH_URL and NEWSSTAND_TEST_REDIS_URL"
    if not shutil.which("micromamba"):
        skip_or_fail(f"install micromamba to have the tests fetch their servers, {alternative}")
    shutil.rmtree(directory, ignore_errors=True)
    command = ["micromamba", "create", "-qy", "-p", directory, "-c", "conda-forge", *packages]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        skip_or_fail(f"micromamba failed: {result.stderr[-300:]}; fix that, {alternative}")
    (directory / "complete").touch()


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Server:
    """A server process. The context manager starts it, then stops it and deletes its data."""

    def __init__(self, port=None, conda_prefix=None):
        self.conda_prefix = conda_prefix or get_conda_environment()
        self.port = port or find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="newsstand-server-"))
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        self.launch()
        return self.wait_until_ready()

    def launch(self):
        with (self.directory / "output.log").open("ab") as output:
            self.process = self.start_process(
                cwd=self.directory, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def wait_until_ready(self):
        log, deadline = self.directory / "output.log", time.monotonic() + 600
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"The server did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)
        return self

    def stop(self):
        """Send SIGKILL, to simulate a crash."""
        self.process.kill()
        self.process.wait()

    @contextmanager
    def pause(self):
        """Suspend the process: connections are accepted, but no response is sent."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Valkey(Server):
    """Persistence is disabled, so it is empty after a restart."""

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def start_process(self, **options):
        arguments = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return subprocess.Popen([self.conda_prefix / "bin/valkey-server", *arguments], **options)

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class TlsValkey(Valkey):
    """Accepts only TLS, with a self-signed `certificate` for 127.0.0.1."""

    def __init__(self):
        super().__init__()
        self.certificate = self.directory / "server.pem"
        create_certificate(self.certificate)

    def start_process(self, **options):
        arguments = ["--bind", "127.0.0.1", "--port", "0", "--tls-port", str(self.port)]
        arguments += ["--tls-cert-file", self.certificate, "--tls-key-file", self.certificate]
        arguments += ["--tls-auth-clients", "no", "--save", ""]
        return subprocess.Popen([self.conda_prefix / "bin/valkey-server", *arguments], **options)


def create_certificate(path):
    """Write a key and a self-signed certificate for 127.0.0.1 to the PEM file `path`."""
    command = "openssl req -x509 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-keyout", path, "-out", path], check=True, capture_output=True
    )


class SeaweedFs(Server):
    """An S3-compatible object store, which accepts only the credentials in `client_environment`."""

    def __init__(self):
        super().__init__(conda_prefix=get_conda_environment("seaweedfs", ["seaweedfs=4.18"]))
        self._credentials = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}

    @property
    def client_environment(self):
        """The variables with which an S3 client contacts this server and no other host."""
        return self._credentials | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start_process(self, **options):
        self._master_port = find_free_port()
        arguments = {
            "dir": self.directory,
            "ip": "127.0.0.1",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 100,
            "master.port": self._master_port,
            "volume.minFreeSpace": "1MiB",
            "volume.max": 20,
            "volume.port": find_free_port(),
            "filer.port": find_free_port(),
            "filer.localSocket": self.directory / "filer.sock",
            "s3": "true",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.localSocket": self.directory / "s3.sock",
        } | {f"{role}.port.grpc": find_free_port() for role in ("master", "volume", "filer", "s3")}
        command = [self.conda_prefix / "bin/weed", "server"]
        command += [f"-{name}={value}" for name, value in arguments.items()]
        return subprocess.Popen(command, env=self._credentials, **options)

    def is_ready(self):
        try:
            return (
                httpx.get(f"http://127.0.0.1:{self.port}/status").is_success
                and httpx.get(f"http://127.0.0.1:{self._master_port}/dir/assign").is_success
            )
        except httpx.TransportError:
            return False


class OpenSearch(Server):
    # The optimizing compiler slows short runs, and G1's write barriers cost a quarter of the CPU.
    jvm_options = "-XX:TieredStopAtLevel=1 -XX:-UseG1GC -XX:+UseSerialGC"

    def __init__(
        self,
        port=None,
        heap_size="1g",
        discovery="discovery.type: single-node",
        transport_port=None,
    ):
        super().__init__(port)
        self.home = self.conda_prefix / "libexec/opensearch"
        (self.home / "plugins").mkdir(exist_ok=True)
        config = shutil.copytree(self.home / "config", self.directory / "config")
        options = (config / "jvm.options").read_text().replace("logs/", f"{self.directory}/")
        extra_options = [f"-Xms{heap_size}", f"-Xmx{heap_size}", *self.jvm_options.split()]
        (config / "jvm.options").write_text("\n".join([options, *extra_options, ""]))
        (config / "opensearch.yml").write_text(
            f"{discovery}\n"
            "network.host: 127.0.0.1\n"
            f"http.port: {self.port}\n"
            f"transport.port: {transport_port or find_free_port()}\n"
            f"path.data: {self.directory}/data\n"
            f"path.logs: {self.directory}/logs\n"
            "cluster.routing.allocation.disk.threshold_enabled: false\n"
        )
        self.user_options = {}
        if IS_ROOT:
            nobody = pwd.getpwnam("nobody")
            self.user_options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in [self.directory, *self.directory.rglob("*")]:
                os.chown(path, nobody.pw_uid, nobody.pw_gid)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start_process(self, **options):
        environment = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": str(self.conda_prefix / "lib/jvm"),
            "OPENSEARCH_PATH_CONF": str(self.directory / "config"),
            "OPENSEARCH_TMPDIR": str(self.directory),
        }
        launcher = self.home / "bin/opensearch"
        return subprocess.Popen([launcher], env=environment, **self.user_options, **options)

    def is_ready(self):
        try:
            # The URL is not HTTPS, and by default each poll would load the CA bundle.
            url = f"{self.url}/_cluster/health?wait_for_status=yellow"
            return httpx.get(url, verify=False).is_success
        except httpx.TransportError:
            return False


class SharedOpenSearch(OpenSearch):
    """For a whole test run, which is long enough to gain from the optimizing compiler."""

    jvm_options = "-XX:-UseG1GC -XX:+UseSerialGC"


class OptimizedOpenSearch(OpenSearch):
    """With the JVM's default compilers and garbage collector, as in production."""

    jvm_options = ""


@contextmanager
def run_opensearch_cluster(node_count):
    """Yield the nodes of a new cluster. Each can be the cluster manager, and has a small heap."""
    ports = [find_free_port() for _ in range(node_count)]
    addresses = [f"127.0.0.1:{port}" for port in ports]
    discovery = (
        f"discovery.seed_hosts: {addresses}\ncluster.initial_cluster_manager_nodes: {addresses}"
    )
    nodes = [
        OpenSearch(heap_size="384m", discovery=discovery, transport_port=port) for port in ports
    ]
    with ExitStack() as stack:
        for node in nodes:  # None is ready before a majority runs.
            node.launch()
            stack.push(node)
        yield [node.wait_until_ready() for node in nodes]


@contextmanager
def get_or_start_server(variable, server_class):
    """Yield the URL in the environment `variable`, or else that of a new `server_class`."""
    if url := os.environ.get(variable):
        yield url
    else:
        with server_class() as server:
            yield server.url
