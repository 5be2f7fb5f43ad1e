"""Real Sentinel and Cluster set-ups, with a password and TLS."""

import time
from urllib.parse import urlencode

import trustme
from redis.crc import key_slot

from tests.support.waiting import until

PASSWORD = "hunter2"


class Secured:
    """Starts servers that take nothing but TLS with the password."""

    def __init__(self, deployment):
        self._deployment = deployment
        self._ca, self._pem = deployment.folder / "ca.pem", deployment.folder / "server.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self._ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self._pem)

    def server(self, *settings):
        tls = ("--tls-cert-file", self._pem, "--tls-key-file", self._pem, "--tls-ca-cert-file", self._ca)
        common = (*tls, "--tls-auth-clients", "no", "--tls-replication", "yes", "--requirepass", PASSWORD)
        return self._deployment.start_redis(
            *common, *settings, password=PASSWORD, ssl=True, ssl_ca_certs=str(self._ca), decode_responses=True
        )

    def node(self, *settings):
        return self.server("--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0, *settings)

    def use(self, scheme, servers, path="", **options):
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
        query = urlencode({"ssl_ca_certs": self._ca, **options})
        self._deployment.redis_url = f"{scheme}://:{PASSWORD}@{hosts}{path}?{query}"


def until_in_sync(replica):
    until(lambda: replica.client.info("replication").get("master_link_status") == "up", "replication")


def cut_off(replica, primary):
    """From now on the replica gets nothing, so a failover loses all that follows."""
    replica.client.config_set("masterauth", "wrong")
    primary.client.client_kill_filter(_type="replica")


class Sentinels(Secured):
    def __init__(self, deployment):
        super().__init__(deployment)
        self.primary = self.node()
        self.replica = self.node("--replicaof", "127.0.0.1", self.primary.port)
        until_in_sync(self.replica)
        self.sentinel = self.server("--sentinel")
        self.sentinel.client.execute_command("SENTINEL", "MONITOR", "calls", "127.0.0.1", self.primary.port, 1)
        settings = ("auth-pass", PASSWORD, "down-after-milliseconds", 1500, "failover-timeout", 5000)
        self.sentinel.client.execute_command("SENTINEL", "SET", "calls", *settings)
        until(self._knows_replica, "the sentinel to find the replica")
        self.use("rediss+sentinel", [self.sentinel], "/calls", sentinel_password=PASSWORD)

    def _knows_replica(self):
        return any(known.get("master-link-status") == "ok" for known in self.sentinel.client.sentinel_slaves("calls"))

    def nodes_of(self, wire):
        return self.primary, self.replica

    def promote_replica(self):
        """Fail over from a healthy primary, which stays one.

        Sentinel cuts the clients of each node whose role it changes, a test's own included. So this returns only once
        the promotion is over, and keeps the old primary from being demoted at some later moment.
        """
        self.primary.client.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
        self.sentinel.client.execute_command("SENTINEL", "FAILOVER", "calls")
        until(lambda: self.sentinel.client.sentinel_master("calls")["port"] == self.replica.port, "the promotion")


class Cluster(Secured):
    def __init__(self, deployment, *, replicas):
        super().__init__(deployment)
        settings = ("--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-node-timeout", 1500)
        settings += ("--cluster-replica-validity-factor", 0, "--cluster-announce-ip", "127.0.0.1")
        self.primaries = [self.node(*settings) for _ in range(3)]
        self.replicas = [self.node(*settings) for _ in range(3 if replicas else 0)]
        nodes = self.primaries + self.replicas
        for index, node in enumerate(self.primaries):
            _cluster(node, "ADDSLOTSRANGE", 16384 * index // 3, 16384 * (index + 1) // 3 - 1)
            _cluster(node, "SET-CONFIG-EPOCH", index + 1)
        for node in nodes[1:]:
            _cluster(node, "MEET", "127.0.0.1", nodes[0].port)
        until(lambda: all(_knows(node, nodes) for node in nodes), "the nodes to meet")
        for replica, primary in zip(self.replicas, self.primaries, strict=False):
            _cluster(replica, "REPLICATE", _id(primary))
            until_in_sync(replica)
        until(lambda: all(_knows(node, nodes, len(self.replicas)) for node in nodes), "the cluster to settle")
        until(lambda: all("cluster_state:ok" in _cluster(node, "INFO") for node in nodes), "the cluster to be up")
        self.use("rediss+cluster", self.primaries)

    def nodes_of(self, wire):
        """The primary that a session began on, and its replica."""
        index = next(index for index in range(3) if _slot(wire) < 16384 * (index + 1) // 3)
        return self.primaries[index], self.replicas[index] if self.replicas else None

    def migrate(self, wire):
        """Move a session's slot to the next primary, a key at a time, as `redis-cli --cluster reshard` can."""
        slot, (source, _) = _slot(wire), self.nodes_of(wire)
        target = self.primaries[self.primaries.index(source) - 1]
        _cluster(target, "SETSLOT", slot, "IMPORTING", _id(source))
        _cluster(source, "SETSLOT", slot, "MIGRATING", _id(target))
        while keys := _cluster(source, "GETKEYSINSLOT", slot, 1):
            source.client.migrate("127.0.0.1", target.port, keys, 0, 5000, auth=PASSWORD)
            time.sleep(0.05)  # Not a wait: it makes the time with the keys on both sides long enough to be met.
        for node in (target, source):
            _cluster(node, "SETSLOT", slot, "NODE", _id(target))
        return target


def _slot(wire):
    return key_slot(str(int(wire.session_id[5:7], 16)).encode())


def _cluster(node, *words):
    return node.client.execute_command("CLUSTER", *words)


def _id(node):
    return _cluster(node, "MYID")


def _knows(node, nodes, replicas=0):
    table = _cluster(node, "NODES")
    return all(_id(other) in table for other in nodes) and table.count("slave") == replicas
