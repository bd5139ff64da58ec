"""Authentication of API keys and user tokens."""

import hmac
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, HTTPException, TooManyRequests, Unauthorized

from indexer.repositories.api_keys import API_KEYS, KEY_PREFIX, ApiKey, Scope, get_key_id, hash_key
from newsstand.data.selectors import Selector, parse_selectors
from newsstand.settings import Settings
from service.auth.rate_limit import RateLimiter
from service.auth.signer import Signer
from service.cache.serving_cache import ServingCache

MAX_FAILURES_PER_MINUTE = 60

_TOKEN_PREFIX = "nr_"
_MIN_STRONG_KEY_LENGTH = 20
_INVALID_KEY_DETAIL = (
    "Send a valid key as `Authorization: Bearer KEY`; `newsstand keys create` makes one"
)
_MAX_LOOKUPS_PER_SECOND = 50


class _TokenClaims(msgspec.Struct, array_like=True):
    user_id: str
    expires_at: float
    issuer_hash: str
    is_alias: bool = False
    """Whether `user_id` was already merged into an account when the token was issued."""
    filter: Sequence[str] = ()


_decode_claims = msgspec.json.Decoder(_TokenClaims).decode


class ClientAddress(NamedTuple):
    """The address by which failed authentications are counted."""

    address: str
    is_public: bool
    """If false, it may be the address of a proxy, which all callers share."""


class Principal(NamedTuple):
    """An authenticated caller."""

    name: str
    """The key's name and id, for logs."""
    scopes: tuple[Scope, ...]
    key_hash: str = ""
    """The hash of the key, or of the key that issued the token."""
    user_id: str = ""
    """The user of a token. Empty for a key."""
    follows_merge: bool = True
    """Whether a merged id reads its account's history. False for a token that predates it."""
    selectors: tuple[Selector, ...] = ()
    """The token's filter, which every article in a response must pass."""

    def has_scope(self, scope: Scope) -> bool:
        """Return whether the caller has `scope`. The scope `admin` includes all others."""
        return scope in self.scopes or "admin" in self.scopes

    def authorize_user_id(self, user_id: str) -> str:
        """Return `user_id`, by default the token's user. Raise 403 for any other user's id."""
        if user_id and not self.key_hash:
            raise _make_unauthorized_error("user_id: requires a key or a user token")
        if self.user_id and user_id not in ("", self.user_id):
            raise Forbidden("user_id: this token is for another user")
        return user_id or self.user_id


class Authenticator:
    """Validates credentials against the cached API keys, and applies the rate limits."""

    def __init__(self, cache: ServingCache, signer: Signer, settings: Settings) -> None:
        self._cache, self._signer = cache, signer
        self._admin_hash = hash_key(settings.admin_key) if settings.admin_key else ""
        self._key_limiter = RateLimiter(settings.api.key_requests_per_second)
        self._user_limiter = RateLimiter(settings.api.reader_requests_per_second)
        self._lookup_limiter = RateLimiter(_MAX_LOOKUPS_PER_SECOND)
        self._failure_limiter = RateLimiter(MAX_FAILURES_PER_MINUTE, window_seconds=60)
        self._is_admin_key_guessable = len(settings.admin_key) < _MIN_STRONG_KEY_LENGTH
        cache.register_collection(API_KEYS)

    def authenticate(
        self, credential: str, get_client_address: Callable[[], ClientAddress]
    ) -> Principal:
        """Return the caller. Raise 401 if `credential` is invalid, and 429 over a rate limit.

        An address with too many failures still gets through with a credential that cannot be
        guessed, so that a stranger behind the same proxy cannot lock out valid callers.
        """
        if not credential:
            raise _make_unauthorized_error(_INVALID_KEY_DETAIL)
        key_hash = hash_key(credential)
        if credential.startswith(_TOKEN_PREFIX) and key_hash != self._admin_hash:
            claims = self._signer.verify("reader", credential.removeprefix(_TOKEN_PREFIX))
            if claims is None:
                raise self._record_failure(
                    get_client_address(),
                    "The user token is not valid; get one from POST /v1/tokens",
                )
            principal = self._authenticate_token(_decode_claims(claims))
            self._user_limiter.enforce_limit(principal.user_id, "api.reader_requests_per_second")
            return principal

        key_principal = self._find_key(key_hash, may_be_new=credential.startswith(KEY_PREFIX))
        if key_principal is None:
            raise self._record_failure(get_client_address(), _INVALID_KEY_DETAIL)
        if key_hash == self._admin_hash and self._is_admin_key_guessable:
            # A correct guess must get the same response as a wrong one.
            client = get_client_address()
            if client.is_public and self._failure_limiter.is_exhausted(client.address):
                raise self._record_failure(client, _INVALID_KEY_DETAIL)
        self._key_limiter.enforce_limit(key_hash, "api.key_requests_per_second")
        return key_principal

    def admit_anonymous(self, client: ClientAddress) -> Principal:
        """Return a caller who may read lists for no user. Raise 429 over the rate limit."""
        if client.is_public:
            self._user_limiter.enforce_limit(client.address, "api.reader_requests_per_second")
        else:  # It may be a proxy, which all callers share.
            self._key_limiter.enforce_limit(client.address, "api.key_requests_per_second")
        return Principal("anonymous", ("read",))

    def create_user_token(
        self,
        issuer: Principal,
        user_id: str,
        expires_at: float,
        *,
        is_alias: bool = False,
        filter_texts: Sequence[str] = (),
    ) -> str:
        """Return a token for the feeds and events of `user_id`. Revoking `issuer` revokes it."""
        # The claims are readable, and the hash of a human-chosen admin key could be brute-forced.
        claims = _TokenClaims(
            user_id,
            expires_at,
            self._compute_admin_mac() if issuer.key_hash == self._admin_hash else issuer.key_hash,
            is_alias,
            filter_texts,
        )
        return _TOKEN_PREFIX + self._signer.sign("reader", msgspec.json.encode(claims))

    def _record_failure(self, client: ClientAddress, detail: str) -> HTTPException:
        """Count a failure of `client`. Return a 401 error with `detail`, or 429 over the limit."""
        if self._failure_limiter.try_acquire(client.address):
            return _make_unauthorized_error(detail)
        return TooManyRequests(
            f"Over {MAX_FAILURES_PER_MINUTE} invalid keys or tokens in a minute from this address; "
            "check the credential, and retry later",
            retry_after=60,
        )

    def _authenticate_token(self, claims: _TokenClaims) -> Principal:
        """Return the token's user. Its 401s are not counted: they tell a browser to renew it."""
        user_id, expires_at, issuer_hash, is_alias, filter_texts = msgspec.structs.astuple(claims)
        if expires_at <= time.time():
            raise _make_unauthorized_error(
                "The user token has expired; get another from POST /v1/tokens"
            )
        if (
            issuer_hash not in self._cache.get_documents(API_KEYS)
            and issuer_hash == self._compute_admin_mac()
        ):
            issuer_hash = self._admin_hash
        if not (issuer := self._find_key(issuer_hash, may_be_new=True)):
            raise _make_unauthorized_error(
                "The user token's key was revoked; get another token from POST /v1/tokens"
            )
        selectors = parse_selectors(filter_texts, "filter")
        return Principal(
            f"a user of {issuer.name}",
            ("read", "events"),
            issuer_hash,
            user_id,
            is_alias,
            selectors,
        )

    def _find_key(self, key_hash: str, *, may_be_new: bool) -> Principal | None:
        if self._admin_hash and hmac.compare_digest(key_hash, self._admin_hash):
            return Principal("admin_key", ("admin",), key_hash)
        key = self._cache.get_documents(API_KEYS).get(key_hash)
        if key is None and may_be_new:
            key = self._load_uncached_key(key_hash)
        if key is None or key.revoked_at:
            return None
        return Principal(f"{key.name} ({get_key_id(key_hash)})", key.scopes, key_hash)

    def _load_uncached_key(self, key_hash: str) -> ApiKey | None:
        """Return the key from the store, since a newly created key is not cached yet."""
        if not self._cache.store_is_up:
            self._cache.require_ready()
        elif self._lookup_limiter.try_acquire():
            return API_KEYS.get(self._cache.store, key_hash)
        return None

    def _compute_admin_mac(self) -> str:
        return self._signer.compute_mac("issuer", self._admin_hash.encode()).hex()


def _make_unauthorized_error(detail: str) -> Unauthorized:
    return Unauthorized(detail, www_authenticate=WWWAuthenticate("bearer"))
