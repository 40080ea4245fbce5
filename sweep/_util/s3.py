"""Sets up Arrow's S3 client from the environment, including the settings that Arrow itself ignores."""

import configparser
import contextlib
import os
import urllib.request
from pathlib import Path

import pyarrow as pa
import pyarrow.fs

from sweep.errors import InputError


def custom_endpoint() -> str | None:
    """Returns the address of the S3 server, if the environment names one in place of Amazon's."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def find_proxy(endpoint: str) -> str | None:
    """Finds the proxy that the environment names for an endpoint. Arrow's S3 client does not look."""
    scheme, _, address = _with_scheme(endpoint, "https").partition("://")
    host = address.partition("/")[0]
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return _with_scheme(proxy, "http")


def open_filesystem(
    endpoint: str | None, proxy: str | None, region: str | None, timeout_seconds: float
) -> pyarrow.fs.S3FileSystem:
    """Creates the S3 client. Without a `region`, it takes the one in the user's AWS settings."""
    try:
        return pyarrow.fs.S3FileSystem(
            region=region,
            endpoint_override=endpoint,
            proxy_options=proxy,
            connect_timeout=timeout_seconds,
            request_timeout=timeout_seconds,
            retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=2),
            allow_delayed_open=True,  # a small object takes one request
        )
    except pa.ArrowInvalid:
        if not proxy:
            raise
        # Arrow's message repeats the proxy's URL, which may hold a password.
        raise InputError(
            "Cannot use this proxy for S3. Write HTTPS_PROXY or HTTP_PROXY as http://HOST:PORT, or list "
            "the S3 host in NO_PROXY."
        ) from None


def role_profile() -> str | None:
    """Returns the name of the AWS profile in use, if it assumes a role in a way that Arrow may ignore."""
    if os.environ.get("AWS_ACCESS_KEY_ID"):  # keys in the environment go before any profile
        return None
    name = os.environ.get("AWS_PROFILE") or "default"
    files = [
        os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config",
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials",
    ]
    profiles = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(configparser.Error, UnicodeError, RuntimeError):  # the last: no home folder
        profiles.read([Path(file).expanduser() for file in files], encoding="utf-8")
    for section in (f"profile {name}", name):
        is_web_identity = profiles.has_option(section, "web_identity_token_file")  # Arrow supports these
        if profiles.has_option(section, "role_arn") and not is_web_identity:
            return name
    return None


def _with_scheme(address: str, default: str) -> str:
    return address if "://" in address else f"{default}://{address}"
