"""The descriptions and examples of the OpenAPI document."""

import jsonschema_rs
import pytest

from newsstand.settings import Settings
from service.http.descriptions import load_descriptions
from tests.support.serving import run_in_process, run_pending_jobs


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with run_in_process(Settings(home=str(tmp_path_factory.mktemp("home")))) as service:
        yield service


@pytest.fixture(scope="module")
def document(service):
    return service[1].get("/openapi.json").json()


def iter_operations(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield method, path, operation


def test_every_field_and_parameter_has_a_description(document):
    """Give a new field a docstring, or an entry in service/http/descriptions.toml."""
    descriptions = {
        f"{schema_name}.{name}": field.get("description")
        for schema_name, schema in document["components"]["schemas"].items()
        for name, field in schema.get("properties", {}).items()
    } | {
        f"{method} {path} {parameter['name']}": parameter.get("description")
        for method, path, operation in iter_operations(document)
        for parameter in operation["parameters"]
    }
    assert [name for name, description in descriptions.items() if not description] == []


def test_every_request_body_has_an_example_that_is_accepted(service, document):
    container, client = service
    example_article = load_descriptions()["request_examples"]["publish_articles"]
    client.post("/v1/articles", json=example_article).raise_for_status()
    run_pending_jobs(container)
    for method, path, operation in iter_operations(document):
        if "requestBody" in operation:
            example = operation["requestBody"]["content"]["application/json"]["example"]
            response = client.request(method, path.replace("{id}", "ann"), json=example)
            # An experiment needs a trained generation, and moving a rule needs its id.
            allowed_errors = {"start_experiment": 409, "move_top_story": 404}
            assert response.is_success or (
                response.status_code == allowed_errors.get(operation["operationId"])
            ), (path, response.text)


def test_response_examples_conform_to_their_schemas(document):
    for name, example in load_descriptions()["schema_examples"].items():
        reference = {"$ref": f"#/components/schemas/{name}", "components": document["components"]}
        jsonschema_rs.validate(reference, example)
