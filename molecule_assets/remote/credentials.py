"""Each cloud's settings for obstore, from its usual variables and files.

With no keys, requests go unsigned, as for a public bucket. The machine's metadata service is asked only on request:
anywhere but in that cloud, asking it hangs.
"""

import configparser
import os
from pathlib import Path

from molecule_assets.errors import MoleculeError

ROLE_VARIABLE = "MOLECULE_MACHINE_ROLE"
Config = dict[str, str | bool]
ABOUT_KEYS = {
    "s3": "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; and AWS_REGION or AWS_ENDPOINT_URL.",
    "gs": "Check GOOGLE_APPLICATION_CREDENTIALS, or run: gcloud auth application-default login",
    "az": "Check AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN.",
}


def s3_config() -> Config:
    profile = _aws_profile()
    config = _stated(
        region=_first("AWS_REGION", "AWS_DEFAULT_REGION") or profile.get("region"),
        endpoint=_first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT") or profile.get("endpoint_url"),
    )
    names = ("access_key_id", "secret_access_key", "session_token")
    keys = _stated(**{name: _first(f"AWS_{name.upper()}") for name in names})
    keys = keys or _stated(**{name: profile.get(f"aws_{name}") for name in names})
    if keys and not keys.keys() >= set(names[:2]):
        raise MoleculeError("Only half of the AWS keys is set. Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    if not keys and profile.keys() & {"sso_session", "sso_start_url", "role_arn", "credential_process"}:
        raise MoleculeError(
            'The AWS profile has no keys of its own. First run: eval "$(aws configure export-credentials --format env)"'
        )
    delegated = _first(
        "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"
    )
    return config | keys | _unsigned_unless(keys or delegated)


def gs_config() -> Config:
    default = (
        Path(_first("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser() / "application_default_credentials.json"
    )
    file = _first("GOOGLE_APPLICATION_CREDENTIALS") or (str(default) if default.is_file() else None)
    account = _first("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_SERVICE_ACCOUNT_KEY")
    return _stated(application_credentials=file) | _unsigned_unless(file or account)


def az_config() -> Config:
    pairs = (part.partition("=") for part in (_first("AZURE_STORAGE_CONNECTION_STRING") or "").split(";"))
    given = {name: value for name, _, value in pairs}
    config = _stated(
        account_name=_first("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT") or given.get("AccountName"),
        endpoint=_first("AZURE_STORAGE_ENDPOINT") or given.get("BlobEndpoint"),
    )
    if "account_name" not in config:
        raise MoleculeError("An az:// URL names a container. Set AZURE_STORAGE_ACCOUNT_NAME to its account.")
    keys = _stated(
        account_key=_first("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY") or given.get("AccountKey"),
        sas_key=_first("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY") or given.get("SharedAccessSignature"),
    )
    principal = _first("AZURE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE")
    is_whole = principal and _first("AZURE_CLIENT_ID") and _first("AZURE_TENANT_ID")
    return config | keys | _unsigned_unless(keys or is_whole)


CONFIGS = {"s3": s3_config, "gs": gs_config, "az": az_config}


def _aws_profile() -> dict[str, str]:
    named = _first("AWS_PROFILE", "AWS_DEFAULT_PROFILE")
    profile, found = named or "default", []
    for variable, default, section in (
        ("AWS_CONFIG_FILE", "~/.aws/config", f"profile {profile}".replace("profile default", "default")),
        ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", profile),
    ):
        parser, path = configparser.RawConfigParser(strict=False), Path(_first(variable) or default).expanduser()
        try:
            parser.read(path, "utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):  # whose message quotes the line, which may be a key
            raise MoleculeError(f"{path}: cannot be read as an AWS profile. Correct it.") from None
        found += [dict(parser[section])] if section in parser else []
    if named and not found:
        raise MoleculeError(f"AWS_PROFILE is {named}, and no file under ~/.aws has that profile. Correct it.")
    return {key: value for section in found for key, value in section.items()}


def _first(*variables: str) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _stated(**values: str | None) -> Config:
    return {name: value for name, value in values.items() if value}


def _unsigned_unless(has_keys: object) -> Config:
    return {} if has_keys or _first(ROLE_VARIABLE) == "1" else {"skip_signature": True}
