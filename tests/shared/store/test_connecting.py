import pytest

from stayline.domain.errors import StartupError
from stayline.store.redis.address import parse
from stayline.store.redis.shards import open_store
from tests.support.topologies import Secured

pytestmark = pytest.mark.store


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://host", {"topology": "single", "hosts": [("host", 6379)], "shards": 1, "db": 0, "tls": {}}),
        (" redis://[::1]:7000/3 ", {"hosts": [("::1", 7000)], "db": 3}),
        ("rediss://me:p%40ss@host", {"username": "me", "password": "p@ss", "tls": {"ssl": True}}),
        ("rediss://a?ssl_check_hostname=False", {"tls": {"ssl": True, "ssl_check_hostname": False}}),
        (
            "rediss://a?ssl_cert_reqs=CERT_NONE",
            {"tls": {"ssl": True, "ssl_cert_reqs": "none", "ssl_check_hostname": 0}},
        ),
        ("redis://:a@b/c@host/", {"username": None, "password": "a@b/c", "hosts": [("host", 6379)]}),
        ("unix:///tmp/a%20b.sock?db=2", {"topology": "unix", "name": "/tmp/a b.sock", "db": 2}),
        ("redis+sentinel://a,b:1/main/2", {"hosts": [("a", 26379), ("b", 1)], "name": "main", "db": 2}),
        ("redis+cluster://a,b", {"topology": "cluster", "shards": 8}),
        ("redis+cluster://a?shards=32", {"shards": 32}),
    ],
)
def test_urls(url, expected):
    assert {name: getattr(parse(url), name) for name in expected} == expected


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("localhost:6379", "must start with"),
        ("redis://:secret@", "a host must be"),
        ("redis://:secret@a,b", "several hosts"),
        ("redis://:secret@a:70000", "a port must be"),
        ("redis://:secret@a/x", "the database must be"),
        ("redis+sentinel://:secret@a", "name the service"),
        ("redis+cluster://:secret@a?shards=0", "shards must be"),
        ("redis://a?password=secret", "its options are"),
        ("rediss://:secret@a?ssl_ca_certs=/nowhere", "ssl_ca_certs names no file"),
        ("rediss://:secret@a?ssl_ciphers=x", "'ssl_ciphers' is not taken"),
        ("redis://:secret@a?ssl_check_hostname=0", "'ssl_check_hostname' is not taken"),
        ("rediss://:secret@a?ssl_check_hostname=maybe", "ssl_check_hostname must be one of"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, cause):
    with pytest.raises(StartupError, match=cause) as raised:
        parse(url)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "login", "cause"),
    [
        (("--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"), {}, "set its maxmemory-policy to noeviction"),
        (("--requirepass", "right"), {"password": "right"}, "refused the user name or password"),
    ],
)
async def test_an_unfit_redis_is_refused_at_the_start(deployment, settings, login, cause):
    with pytest.raises(StartupError, match=cause):
        async with open_store(deployment.start_redis(*settings, **login).url):
            pass


async def test_a_certificate_for_another_name_is_taken_only_if_the_url_says_so(deployment):
    secured = Secured(deployment)
    secured.use("rediss", [secured.server()])
    url = deployment.redis_url.replace("127.0.0.1", "localhost")
    with pytest.raises(StartupError, match="Cannot reach Redis"):
        async with open_store(url):
            pass
    async with open_store(f"{url}&ssl_check_hostname=false"):
        pass
