"""Settings from files, and the variables that Kubernetes injects."""

import pytest

from newsstand.errors import InvalidInputError
from newsstand.settings import Settings, get_environment_variables, load_settings
from newsstand.settings.environment import find_unknown_variables

KNOWN_VARIABLES = get_environment_variables(Settings())


def make_service_links(service_prefix, protocol):
    """Return the variables that the kubelet sets for a Service with one port, named `file`."""
    port_prefix, url = f"PORT_80_{protocol.upper()}", f"{protocol}://10.0.0.1:80"
    variables = {
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT": "80",
        "SERVICE_PORT_FILE": "80",
        "PORT": url,
        port_prefix: url,
        f"{port_prefix}_PROTO": protocol,
        f"{port_prefix}_PORT": "80",
        f"{port_prefix}_ADDR": "10.0.0.1",
    }
    return {f"{service_prefix}_{name}": value for name, value in variables.items()}


@pytest.mark.parametrize("protocol", ["tcp", "udp", "sctp"])
def test_service_links_are_ignored_for_any_service_name(tmp_path, protocol):
    (tmp_path / "newsstand.toml").write_text("[api]\nport = 9000")
    environment = {"NEWSSTAND_HOME": str(tmp_path)}
    expected_settings = load_settings(environment)
    # A collision needs a Service whose name is a prefix of a setting's variable.
    for variable in KNOWN_VARIABLES:
        parts = variable.split("_")
        for part_count in range(1, len(parts) + 1):
            environment |= make_service_links("_".join(parts[:part_count]), protocol)
    assert environment["NEWSSTAND_API_PORT"].startswith(protocol)
    assert load_settings(environment) == expected_settings
    assert find_unknown_variables(environment, KNOWN_VARIABLES) == []


def test_misspelled_variables_are_reported():
    misspelled_names = ["NEWSSTAND_ADMINKEY_FILE", "NEWSSTAND_PORT"]
    valid_names = ["NEWSSTAND_ADMIN_KEY_FILE", "NEWSSTAND_STORE_CA_FILE", "PORT"]
    environment = dict.fromkeys(misspelled_names + valid_names, "80")
    assert find_unknown_variables(environment, KNOWN_VARIABLES) == misspelled_names


def test_settings_are_read_from_files(tmp_path):
    contents = {"ADMIN_KEY": b"key\n", "STORE_PASSWORD": b" pass word \r\n", "API_PORT": b"9000"}
    environment = {"NEWSSTAND_HOME": str(tmp_path), "NEWSSTAND_STORE_CA_FILE": "ca.pem"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        environment[f"NEWSSTAND_{name}_FILE"] = str(tmp_path / name)
    settings = load_settings(environment)
    assert (settings.admin_key, settings.store.password) == ("key", " pass word ")
    assert (settings.api.port, settings.store.ca_file) == (9000, "ca.pem")


@pytest.mark.parametrize(
    ("content", "direct_value", "expected_message"),
    [
        (None, "", "No such file"),
        (b"\n", "", "empty file"),
        (b"\xffs3cret", "", "UTF-8"),
        (b"s3cret", "s3cret", "both set"),
    ],
)
def test_unusable_file_is_an_error_that_omits_the_secret(
    tmp_path, content, direct_value, expected_message
):
    path = tmp_path / "s3cret"
    if content is not None:
        path.write_bytes(content)
    environment = {
        "NEWSSTAND_HOME": str(tmp_path),
        "NEWSSTAND_ADMIN_KEY": direct_value,
        "NEWSSTAND_ADMIN_KEY_FILE": str(path),
    }
    with pytest.raises(InvalidInputError, match=f"ADMIN_KEY_FILE.*{expected_message}") as error:
        load_settings(environment)
    assert "s3cret" not in str(error.value)
