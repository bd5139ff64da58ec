import pytest

from service.server.request_parser import MAX_PIPELINED_REQUESTS, RequestParser

POST_HEAD = b"POST /a%2Fb?c=%2F HTTP/1.1\r\nHost: a\r\n"
CHUNKED_BODY = b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\nHost: b\r\n\r\n"
SIZED_BODY = b"Content-Length: 3\r\n\r\nabc"
H2C_UPGRADE = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"


def parse_requests(data, fragment_size):
    parser = RequestParser(max_body_bytes=1000)
    for start in range(0, len(data), fragment_size):
        parser.feed(data[start : start + fragment_size])
    return list(parser.requests)


@pytest.mark.parametrize("fragment_size", [1, 7, 10**6])
@pytest.mark.parametrize("body", [CHUNKED_BODY, SIZED_BODY])
@pytest.mark.parametrize("headers", [b"", H2C_UPGRADE])
def test_requests_are_parsed_whole_from_any_fragments(headers, body, fragment_size):
    data = POST_HEAD + b"X-A: 1\r\nX_A: forged\r\nx-a: 2 \r\n" + headers + body
    requests = parse_requests(data * 2, fragment_size)
    assert len(requests) == 2
    for environ, keep_alive, error in requests:
        assert (environ["wsgi.input"].read(), keep_alive, error) == (b"abc", True, None)
        expected = {
            "PATH_INFO": "/a/b",
            "QUERY_STRING": "c=%2F",
            "CONTENT_LENGTH": "3",
            "HTTP_HOST": "a",
            "HTTP_X_A": "1,2",
        }
        assert expected.items() <= environ.items()


@pytest.mark.parametrize("fragment_size", [1000, 10**6])
@pytest.mark.parametrize(
    ("data", "status"),
    [
        (POST_HEAD + b"Content-Length: 3\r\n" + CHUNKED_BODY, 400),
        (POST_HEAD + b"Content-Length: 4\r\n" + SIZED_BODY, 400),
        (POST_HEAD + b"Transfer-Encoding: gzip\r\n\r\n", 400),
        (POST_HEAD + b"Connection: upgrade\r\nUpgrade : h2c\r\n\r\n", 400),
        (b"CONNECT a:80 HTTP/1.1\r\n\r\n", 400),
        (b"GET http://[ HTTP/1.1\r\n\r\n", 400),
        (b"GET /" + b"a" * 9000, 414),
        (POST_HEAD + b"A: b\r\n" * 101, 431),
        (POST_HEAD + b"A: " + b"b" * 80_000, 431),
    ],
    ids=range(9),
)
def test_invalid_request_is_the_last_of_its_connection(data, status, fragment_size):
    (request,) = parse_requests(data + b"\r\n\r\n" + POST_HEAD + SIZED_BODY, fragment_size)
    assert (request.error.code, request.keep_alive) == (status, False)


def test_unterminated_header_is_bounded():
    (request,) = parse_requests(POST_HEAD + b"A: " + b"b" * 80_000, 1000)
    assert request.error.code == 431


def test_pipeline_depth_is_bounded():
    requests = parse_requests((POST_HEAD + SIZED_BODY) * 100, 10**6)
    assert (len(requests), requests[-1].keep_alive) == (MAX_PIPELINED_REQUESTS, False)
