"""The address of a request's client, which may be behind reverse proxies."""

from ipaddress import IPv6Address, ip_address, ip_network

from flask import request

from service.auth.authenticator import ClientAddress

_MAX_PROXY_COUNT = 8


def get_client_address() -> ClientAddress:
    """Return the nearest public address of the peer and `X-Forwarded-For`, else the farthest.

    A hop with a private address is taken for a proxy, so a public client cannot forge the result.
    """
    forwarded = request.headers.get("X-Forwarded-For", "").split(",")[-_MAX_PROXY_COUNT:]
    client = ClientAddress("", is_public=False)
    for hop in request.remote_addr or "", *reversed(forwarded):
        try:
            address = ip_address(hop.strip())
        except ValueError:
            break
        if isinstance(address, IPv6Address):
            # One IPv6 subscriber has a whole /64.
            address = address.ipv4_mapped or ip_network((address, 64), strict=False)[0]
        client = ClientAddress(str(address), address.is_global)
        if client.is_public:
            break
    return client
