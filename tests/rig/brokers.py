"""Apache Kafka as Java processes, from the jars that Maven fetches."""

import base64
import fcntl
import re
import shutil
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.rig.cluster import Cluster
from tests.rig.waiting import free_port, is_listening, until

POM = Path(__file__).with_name("pom.xml")
VERSION = re.search(r"<kafka.version>(.*)</", POM.read_text())[1]
JARS = POM.parents[2] / ".kafka" / VERSION
INSTALL = "Apache Kafka needs Java 17 and Maven, such as Debian's openjdk-17-jre-headless and maven"

# Without the optimising compiler a broker starts sooner, and leaves the cores to the service.
JAVA = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{JARS}/*"]


def is_available():
    return bool(shutil.which("java") and (JARS.exists() or shutil.which("mvn")))


def fetch():
    """Once, however many test processes ask at the same time."""
    JARS.parent.mkdir(exist_ok=True)
    with (JARS.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not JARS.exists():
            partial = JARS.with_name("partial")
            shutil.rmtree(partial, ignore_errors=True)
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
            subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", POM, *goal], check=True)
            partial.rename(JARS)


class Node:
    """A broker, a controller, or both."""

    def __init__(self, folder, port, properties):
        self.port = port
        self.process = None
        self._folder = folder
        self._config = folder / "server.properties"
        folder.mkdir()
        properties = properties | {"log.dirs": folder / "data"}
        self._config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))

    def format(self, cluster_id):
        tool = ["kafka.tools.StorageTool", "format", "--cluster-id", cluster_id, "--config", self._config]
        formatted = subprocess.run([*JAVA, *tool], capture_output=True, text=True)
        assert formatted.returncode == 0, formatted.stdout + formatted.stderr

    def start(self):
        with (self._folder / "log").open("a") as log:
            self.process = subprocess.Popen([*JAVA, "kafka.Kafka", self._config], stdout=log, stderr=log)

    def wait(self):
        def is_up():
            assert self.process.poll() is None, (self._folder / "log").read_text()[-3_000:]
            return is_listening(self.port)

        until(is_up, 120, "the broker")

    def stop(self):
        """A controlled shutdown, which hands its partitions over first."""
        self.process.terminate()
        self.process.wait(120)

    def restart(self):
        self.start()
        self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


def _properties(number, roles, listeners, controller_port, brokers):
    """`listeners` has each one's protocol and port, by its name."""
    addresses = {name: f"{name}://127.0.0.1:{port}" for name, (_, port) in listeners.items()}
    protocols = {"CONTROLLER": "PLAINTEXT", "OPEN": "PLAINTEXT"}
    protocols |= {name: protocol for name, (protocol, _) in listeners.items()}
    return {
        "node.id": number,
        "process.roles": roles,
        "controller.quorum.voters": f"0@127.0.0.1:{controller_port}",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "OPEN",
        "listeners": ",".join(addresses.values()),
        "advertised.listeners": ",".join(addresses.values()),
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "default.replication.factor": brokers,
        "min.insync.replicas": min(brokers, 2),
        "offsets.topic.replication.factor": brokers,
        "offsets.topic.num.partitions": brokers,
        "transaction.state.log.replication.factor": brokers,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1_000,
        "group.consumer.min.session.timeout.ms": 6_000,
        "group.consumer.session.timeout.ms": 6_000,
        "group.consumer.min.heartbeat.interval.ms": 500,
        "group.consumer.heartbeat.interval.ms": 500,
        "log.initial.task.delay.ms": 500,
        "log.retention.check.interval.ms": 500,
        "log.cleaner.dedupe.buffer.size": 2**21,
    }


@contextmanager
def apache_kafka(brokers=1, port=None, listeners=None, properties=None):
    """Yields a new cluster. Several brokers get a controller of their own, so that any of them can be stopped.

    `listeners` and `properties` are added to a lone broker's.
    """
    fetch()
    controller_port = free_port()
    controller = {"CONTROLLER": ("PLAINTEXT", controller_port)}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def node(number, roles, port, listeners):
            settings = _properties(number, roles, listeners, controller_port, brokers) | (properties or {})
            return Node(Path(folder, str(number)), port, settings)

        ports = [port or free_port(), *(free_port() for _ in range(brokers - 1))]
        if brokers == 1:
            together = {"OPEN": ("PLAINTEXT", ports[0])} | controller | (listeners or {})
            nodes = [node(0, "broker,controller", ports[0], together)]
        else:
            nodes = [node(0, "controller", controller_port, controller)]
            nodes += [
                node(n, "broker", port, {"OPEN": ("PLAINTEXT", port)}) for n, port in enumerate(ports, 1)
            ]

        # The first character must not be a dash, which the tool would take for an option.
        cluster_id = base64.urlsafe_b64encode(b"\1" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        for each in nodes:
            each.format(cluster_id)
            each.start()
            stack.callback(each.kill)
        for each in nodes:
            each.wait()
        cluster = Cluster(",".join(f"127.0.0.1:{port}" for port in ports), nodes)
        until(lambda: cluster.count_brokers() == brokers, what="every broker to register")
        yield cluster
