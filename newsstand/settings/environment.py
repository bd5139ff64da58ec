"""Reading of `NEWSSTAND_*` environment variables, and of the files that they name."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from newsstand.errors import InvalidInputError

_FILE_SUFFIX = "_FILE"

# Kubernetes sets these for every Service in the namespace, so that one named `newsstand-api`
# sets NEWSSTAND_API_PORT=tcp://10.0.0.1:80. Matched against `NAME=value`.
_SERVICE_LINK = re.compile(
    r"\w+_(PORT=(tcp|udp|sctp)://|(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_(TCP|UDP|SCTP)\w*)=)"
)


def read_variable(environment: Mapping[str, str], variable: str) -> str:
    """Return the value of `variable`, or the content of the file at `VARIABLE_FILE`, or ""."""
    value = "" if _is_service_link(environment, variable) else environment.get(variable, "")
    file_variable = variable + _FILE_SUFFIX
    if not (path := environment.get(file_variable)):
        return value
    if value:
        raise InvalidInputError(f"{variable} and {file_variable} are both set; unset one")
    try:
        value = Path(path).read_text("utf-8-sig").rstrip("\n")
    except OSError as error:
        # The message omits the path, which may be a secret assigned to the wrong variable.
        raise InvalidInputError(
            f"{file_variable} must name a readable file: {error.strerror}"
        ) from None
    except UnicodeDecodeError:
        raise InvalidInputError(f"{file_variable} must name a UTF-8 file") from None
    if not value:
        raise InvalidInputError(f"{file_variable} names an empty file; write the value to it")
    return value


def find_unknown_variables(
    environment: Mapping[str, str], known_variables: Collection[str]
) -> list[str]:
    """Return the names of the `NEWSSTAND_*` variables that are probably misspelled settings."""
    return sorted(
        name
        for name in environment
        if name.startswith("NEWSSTAND_")
        and not name.startswith("NEWSSTAND_TEST_")
        and name not in known_variables
        and name.removesuffix(_FILE_SUFFIX) not in known_variables
        and not _is_service_link(environment, name)
    )


def _is_service_link(environment: Mapping[str, str], variable: str) -> bool:
    return bool(_SERVICE_LINK.match(f"{variable}={environment.get(variable, '')}"))
