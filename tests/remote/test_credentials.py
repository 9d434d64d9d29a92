"""Only the settings that obstore would be given are looked at. No client is made, and nothing is sent."""

import json

import pytest
from obstore import store

from molecule_assets import MoleculeError
from molecule_assets.remote.bucket import Bucket

CONTAINER = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1:1/keys"}
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "a-key", "AWS_SECRET_ACCESS_KEY": "a-secret"}
ACCOUNT = {"AZURE_STORAGE_ACCOUNT_NAME": "account"}


@pytest.fixture
def settings(monkeypatch):
    """The arguments of each store that a bucket would make, with these variables set."""
    made = []
    for kind in ("S3Store", "GCSStore", "AzureStore"):
        monkeypatch.setattr(store, kind, lambda bucket, **arguments: made.append(arguments))

    def of(scheme, variables, bucket="bucket"):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        made.clear()
        Bucket(scheme, bucket)
        assert made
        return made

    return of


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_with_no_keys_the_metadata_service_is_no_provider_unless_it_is_asked_for(settings, scheme):
    for arguments in settings(scheme, ACCOUNT):
        assert arguments["config"]["skip_signature"]
        with pytest.raises(MoleculeError, match="No keys"):
            arguments["credential_provider"]()
    for arguments in settings(scheme, {"MOLECULE_MACHINE_ROLE": "1"}):
        assert "skip_signature" not in arguments["config"] and not arguments.get("credential_provider")


@pytest.mark.parametrize(
    ("scheme", "variables", "missing"),
    [
        ("s3", CONTAINER, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        ("s3", CONTAINER | {"AWS_CONTAINER_AUTHORIZATION_TOKEN": "a-token"}, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
        ("s3", {"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, "AWS_ROLE_ARN"),
        (
            "az",
            ACCOUNT | {"AZURE_STORAGE_KEY": "a2V5", "AZURE_CREDENTIAL_TYPE": "managed_identity"},
            "MOLECULE_MACHINE_ROLE",
        ),
    ],
)
def test_settings_that_would_fall_back_on_the_metadata_service_are_refused(settings, scheme, variables, missing):
    with pytest.raises(MoleculeError, match=missing):
        settings(scheme, variables)
    assert "skip_signature" not in settings(scheme, {missing: "1"})[0]["config"]


def test_keys_come_before_a_container_s_variables(settings):
    assert settings("s3", CONTAINER | AWS_KEYS)[0]["config"]["access_key_id"] == "a-key"


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("https://oss-cn-hangzhou.aliyuncs.com", "https://data-125.oss-cn-hangzhou.aliyuncs.com"),
        ("https://cos.ap-beijing.myqcloud.com/", "https://data-125.cos.ap-beijing.myqcloud.com"),
        ("https://data-125.cos.ap-beijing.myqcloud.com", "https://data-125.cos.ap-beijing.myqcloud.com"),
    ],
)
def test_aliyun_and_tencent_get_the_bucket_s_name_in_the_host(settings, variable, given, expected):
    config = settings("s3", AWS_KEYS | {variable: given}, "data-125")[0]["config"]
    assert config["virtual_hosted_style_request"] and config["endpoint"] == config["aws_endpoint_url_s3"] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "DefaultEndpointsProtocol=https;EndpointSuffix=core.chinacloudapi.cn",
            "https://lab.blob.core.chinacloudapi.cn",
        ),
        (" endpointsuffix=core.usgovcloudapi.net;", "https://lab.blob.core.usgovcloudapi.net"),
        ("EndpointSuffix=core.windows.net;BlobEndpoint=https://files.invalid", "https://files.invalid"),
    ],
)
def test_azure_s_endpoint_follows_the_connection_string(settings, text, expected):
    config = settings("az", {"AZURE_STORAGE_CONNECTION_STRING": f"AccountName=lab;AccountKey=a2V5==;{text}"})[0][
        "config"
    ]
    assert config == {"account_name": "lab", "account_key": "a2V5==", "endpoint": expected}


def test_another_account_s_connection_string_does_not_lead_to_that_account(settings):
    other = "AccountName=other;BlobEndpoint=https://other.invalid;SharedAccessSignature=sig=x"
    variables = ACCOUNT | {"AZURE_STORAGE_KEY": "a2V5", "AZURE_STORAGE_CONNECTION_STRING": other}
    assert settings("az", variables)[0]["config"] == {"account_name": "account", "account_key": "a2V5"}


@pytest.mark.parametrize("kind", ["external_account", "impersonated_service_account"])
def test_a_google_file_of_another_type_is_named_with_a_way_out(settings, tmp_path, kind):
    (path := tmp_path / "credentials.json").write_text(json.dumps({"type": kind}))
    with pytest.raises(MoleculeError, match=f"of type {kind} cannot be used.*export GOOGLE_BEARER_TOKEN="):
        settings("gs", {"GOOGLE_APPLICATION_CREDENTIALS": str(path)})
    assert settings("gs", {"GOOGLE_BEARER_TOKEN": "a-token"})[0]["config"] == {"bearer_token": "a-token"}


def test_a_google_key_in_place_of_its_path_is_not_quoted(settings):
    with pytest.raises(MoleculeError, match="is not the path of a readable file") as raised:
        settings("gs", {"GOOGLE_APPLICATION_CREDENTIALS": '{"private_key": "a-secret"}'})
    assert "a-secret" not in str(raised.value)
