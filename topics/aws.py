"""Tokens for Amazon MSK's IAM login, from Amazon's own signer."""

import contextlib
import functools
import threading
import time

from ..errors import CollstreamError, UnavailableError

# A worker has some twenty clients. They share a token for this part of its life.
_SHARED_LIFE = 0.1
_RETRY_SECONDS = 10


class MskTokens:
    """Makes a new token whenever a client asks.

    Never log a token: it is a signed request, and logs in whoever has it.
    """

    def __init__(self, region: str) -> None:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise CollstreamError(
                "AWS_MSK_IAM needs Amazon's signer: install collstream with its `aws` extra"
            ) from None
        self._sign, self._region, self._lock = MSKAuthTokenProvider.generate_auth_token, region, threading.Lock()
        self._token, self._expires_at, self._stale_at = "", 0.0, 0.0

    def refresh(self) -> None:
        with self._lock:
            if (now := time.time()) >= self._stale_at:
                try:
                    self._token, expires_ms = self._sign(self._region)
                except Exception as error:  # With no credentials it is an AttributeError. Others may quote a secret.
                    cause = type(error).__name__
                    raise UnavailableError(
                        f"cannot sign in to MSK: no AWS credentials could be had ({cause})"
                    ) from None
                self._expires_at = expires_ms / 1000
                self._stale_at = now + _SHARED_LIFE * (self._expires_at - now)

    def __call__(self, _: str | None) -> tuple[str, float]:
        """A client's `oauth_cb`, which it calls on a thread of its own before the time that this returns."""
        with contextlib.suppress(UnavailableError):
            self.refresh()
            return self._token, self._expires_at
        return self._token, time.time() + _RETRY_SECONDS


@functools.cache
def msk_tokens(region: str) -> MskTokens:
    return MskTokens(region)
