"""Each cloud's settings for obstore, from its usual variables and files.

With no keys, requests go unsigned, as for a public bucket. The machine's metadata service is asked only on request:
anywhere but in that cloud, asking it hangs. obstore turns to it whenever the settings for all else are incomplete.
"""

import configparser
import os
from pathlib import Path
from typing import NoReturn

import msgspec

from molecule_assets.core.errors import MoleculeError

ROLE_VARIABLE = "MOLECULE_MACHINE_ROLE"
ClientConfig = dict[str, str | bool]
ABOUT_KEYS = {
    "s3": "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; and AWS_REGION or AWS_ENDPOINT_URL.",
    "gs": "Check GOOGLE_APPLICATION_CREDENTIALS, or run: gcloud auth application-default login",
    "az": "Check AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN.",
}
EXPORT_AWS_KEYS = 'eval "$(aws configure export-credentials --format env)"'
EXPORT_GOOGLE_TOKEN = 'export GOOGLE_BEARER_TOKEN="$(gcloud auth application-default print-access-token)"'
AWS_PAIRS = {  # a variable that leads to keys, and the one without which obstore passes it over
    "AWS_WEB_IDENTITY_TOKEN_FILE": "AWS_ROLE_ARN",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
}


class _GoogleFile(msgspec.Struct):
    type: str


def s3_config() -> ClientConfig:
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
        raise MoleculeError(f"The AWS profile has no keys of its own. First run: {EXPORT_AWS_KEYS}")
    return config | keys | _unsigned_unless(keys or _has_aws_delegate())


def gs_config() -> ClientConfig:
    config = _stated(base_url=_first("GOOGLE_BASE_URL"))
    if token := _first("GOOGLE_BEARER_TOKEN"):
        return config | {"bearer_token": token}
    if _first("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_SERVICE_ACCOUNT_KEY"):
        return config
    default = (
        Path(_first("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser() / "application_default_credentials.json"
    )
    file = _first("GOOGLE_APPLICATION_CREDENTIALS") or (str(default) if default.is_file() else None)
    if file:
        _require_usable_google_file(file)
    return config | _stated(application_credentials=file) | _unsigned_unless(file)


def az_config() -> ClientConfig:
    account = _first("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")
    given = _connection_string(account)
    config = _stated(
        account_name=account or given.get("accountname"),
        endpoint=_first("AZURE_STORAGE_ENDPOINT") or given.get("blobendpoint"),
    )
    if "account_name" not in config:
        raise MoleculeError("An az:// URL names a container. Set AZURE_STORAGE_ACCOUNT_NAME to its account.")
    if "endpoint" not in config and given.get("endpointsuffix"):
        protocol = given.get("defaultendpointsprotocol") or "https"
        config["endpoint"] = f"{protocol}://{config['account_name']}.blob.{given['endpointsuffix']}"
    if _first("AZURE_CREDENTIAL_TYPE") == "managed_identity" and not _may_use_role():
        raise MoleculeError(
            f"AZURE_CREDENTIAL_TYPE asks for this machine's own role. Unset it, or set {ROLE_VARIABLE}=1."
        )
    keys = _stated(
        account_key=_first("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY") or given.get("accountkey"),
        sas_key=_first("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY") or given.get("sharedaccesssignature"),
    )
    principal = _first("AZURE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE")
    is_whole = principal and _first("AZURE_CLIENT_ID") and _first("AZURE_TENANT_ID")
    return config | keys | _unsigned_unless(keys or is_whole)


CONFIGS = {"s3": s3_config, "gs": gs_config, "az": az_config}


def no_keys() -> NoReturn:
    """The credential provider of an unsigned client, in place of obstore's, which is the metadata service.

    Some requests ask for keys even when they are told to go unsigned, as Google's writes do.
    """
    raise MoleculeError("No keys were found.")


def _has_aws_delegate() -> bool:
    """Whether a container's or a web identity's variables say where keys are to be had."""
    if _first("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"):
        return True
    begun = {first: second for first, second in AWS_PAIRS.items() if _first(first)}
    if any(map(_first, begun.values())):
        return True
    if begun and not _may_use_role():
        first, second = begun.popitem()
        raise MoleculeError(
            f"{first} is set, and cannot be used without {second}. Set that too, or first run: {EXPORT_AWS_KEYS}"
        )
    return False


def _require_usable_google_file(file: str) -> None:
    """The variable's value is not quoted until it proves to be a path, since it may hold the key itself."""
    try:
        kind = msgspec.json.decode(Path(file).read_bytes(), type=_GoogleFile).type
    except OSError:
        raise MoleculeError("GOOGLE_APPLICATION_CREDENTIALS is not the path of a readable file. Correct it.") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise MoleculeError(f"{file}: is not a file of Google credentials. {ABOUT_KEYS['gs']}") from None
    if kind not in ("service_account", "authorized_user"):
        raise MoleculeError(
            f"{file}: credentials of type {kind} cannot be used. Give a service account's key, "
            f"or first run: {EXPORT_GOOGLE_TOKEN}"
        )


def _connection_string(account: str | None) -> dict[str, str]:
    """Azure's, by its keys in lower case. One that is for another account than the named one is not used."""
    pairs = (part.partition("=") for part in (_first("AZURE_STORAGE_CONNECTION_STRING") or "").split(";"))
    given = {name.strip().lower(): value.strip() for name, _, value in pairs}
    return {} if account and given.get("accountname", account) != account else given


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


def _stated(**values: str | None) -> ClientConfig:
    return {name: value for name, value in values.items() if value}


def _may_use_role() -> bool:
    return _first(ROLE_VARIABLE) == "1"


def _unsigned_unless(has_keys: object) -> ClientConfig:
    return {} if has_keys or _may_use_role() else {"skip_signature": True}
