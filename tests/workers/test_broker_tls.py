"""`rediss://` verifies the broker's certificate."""

import kombu.pools
import pytest

from newsstand.settings import Settings
from tests.support.servers import TlsValkey
from workers.runners.dispatcher import Dispatcher


@pytest.fixture(scope="module")
def broker():
    with TlsValkey() as server:
        yield server


def send_task(broker, host, query):
    kombu.pools.reset()  # Its process-wide pools are keyed without the TLS options.
    url = f"rediss://{host}:{broker.port}/0{query.format(ca_file=broker.certificate)}"
    Dispatcher(Settings().with_overrides({"broker": {"url": url}})).encode_articles(["a"])


@pytest.mark.parametrize(
    ("host", "query"),
    [
        ("127.0.0.1", ""),
        ("127.1", "?ssl_ca_certs={ca_file}"),  # The same address, under another name.
    ],
)
def test_untrusted_certificate_or_wrong_host_name_is_rejected(broker, host, query):
    with pytest.raises(ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        send_task(broker, host, query)


@pytest.mark.parametrize("query", ["?ssl_ca_certs={ca_file}", "?ssl_cert_reqs=none"])
def test_private_ca_or_explicit_opt_out_is_accepted(broker, query):
    send_task(broker, "127.0.0.1", query)
