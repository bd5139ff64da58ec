"""Schemathesis tests the API against its OpenAPI document."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from service.app import create_app
from service.container import ServiceContainer
from tests.support.api_client import make_populated_settings
from tests.support.serving import ADMIN_KEY, make_auth_header

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


@pytest.fixture(params=["sqlite", "opensearch"])
def schema(request, tmp_path):
    with make_populated_settings(request, tmp_path) as populated_settings:
        container = ServiceContainer(
            populated_settings.with_overrides({"admin_key": ADMIN_KEY, "ads": {"positions": [2]}})
        )
        app = create_app(container)
        container.cache.update()
        yield schemathesis.openapi.from_wsgi("/openapi.json", app)


def test_responses_conform_to_openapi_schema_without_server_errors(schema):
    statuses = set()
    for operation in (result.ok() for result in schema.get_all_operations()):
        for mode, example_count in (GenerationMode.POSITIVE, 12), (GenerationMode.NEGATIVE, 4):

            @settings(
                max_examples=example_count,
                phases=[Phase.generate],
                suppress_health_check=HealthCheck,
            )
            @given(operation.as_strategy(generation_mode=mode))
            def check_case(case):
                response = case.call_and_validate(
                    headers=make_auth_header(ADMIN_KEY), checks=CHECKS
                )
                statuses.add(response.status_code)

            takes_input = operation.query or operation.body or operation.path_parameters
            if takes_input or mode is GenerationMode.POSITIVE:
                check_case()
    assert {200, 201, 204, 404, 422} <= statuses
