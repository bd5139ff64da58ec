"""The public interface equals its snapshot, `fixtures/public_interface.txt`.

After an intended change, run this test with UPDATE_SNAPSHOT=1 and review the snapshot's diff.
"""

import json
import os
import re
from pathlib import Path
from unittest.mock import Mock

import click
import msgspec
from prometheus_client.parser import text_string_to_metric_families
from threadpoolctl import threadpool_limits

from newsstand.settings import Settings, get_environment_variables
from service.app import create_app
from service.cli import main
from service.demo import front_page
from tests.support.serving import run_in_process
from tests.support.small_dataset import get_user_ids, populate_store
from workers.runners.celery_app import CeleryApp
from workers.runners.celery_tasks import run_beat, run_worker

SNAPSHOT_PATH = Path(__file__).parent / "fixtures" / "public_interface.txt"
IGNORED_KEYWORDS = {"title", "description", "discriminator", "examples"}
NESTED_KEYWORDS = {"properties", "required", "items", "additionalProperties", "anyOf"}


def format_schema(schema, components, path):
    """Yield a line per value in `schema`. Required fields end in `!`, optional ones in `?`."""
    if "$ref" in schema:
        schema = components[schema["$ref"].rpartition("/")[2]] | schema
    keywords = {
        key: value
        for key, value in sorted(schema.items())
        if key not in {"$ref", *IGNORED_KEYWORDS}
        and (key not in NESTED_KEYWORDS or isinstance(value, bool))
    }
    words = [keywords.pop("type")] if "type" in keywords else []
    words += [f"{key}={json.dumps(value)}" for key, value in keywords.items()]
    choices = [list(format_schema(one, components, "")) for one in schema.get("anyOf", [])]
    if choices and all(len(lines) == 1 for lines in choices):
        words.insert(0, f"({' | '.join(sorted(lines[0].strip() for lines in choices))})")
        choices = []
    if words or not choices:
        yield " ".join([path, *words])
    for index, lines in enumerate(sorted(choices)):
        yield from (f"{path}|{index}{line}" for line in lines)
    for name, field in sorted(schema.get("properties", {}).items()):
        suffix = "!" if name in schema.get("required", []) else "?"
        yield from format_schema(field, components, f"{path}.{name}{suffix}")
    for key, suffix in ("items", "[]"), ("additionalProperties", "{}"):
        if isinstance(schema.get(key), dict):
            yield from format_schema(schema[key], components, path + suffix)


def get_schemas(body):
    return {media_type: one["schema"] for media_type, one in body.get("content", {}).items()}


def format_api(document):
    """Yield every operation. A body that occurs again refers to its first occurrence."""
    components, first_uses = document["components"]["schemas"], {}

    def format_body(route, label, body):
        if "content" not in body:
            yield f"  {label}"
        for media_type, content in body.get("content", {}).items():
            lines = tuple(format_schema(content["schema"], components, "$"))
            if len(lines) > 1 and lines in first_uses:
                yield f"  {label} {media_type}: same as {first_uses[lines]}"
            else:
                first_uses[lines] = f"{route} {label.split(',')[0]}"
                yield f"  {label} {media_type}"
                yield from (f"    {line}" for line in lines)

    for path, operations in sorted(document["paths"].items()):
        for method, operation in sorted(operations.items()):
            route = f"{method.upper()} {path}"
            yield f"{route} security={json.dumps(operation['security'])}"
            for parameter in sorted(operation["parameters"], key=lambda one: one["name"]):
                label = f"  {parameter['in']} {parameter['name']}{'?!'[parameter['required']]}"
                yield from format_schema(parameter["schema"], components, label)
            if body := operation.get("requestBody"):
                yield from format_body(route, f"body{'?!'[body['required']]}", body)
            statuses_by_content = {}
            for status, response in sorted(operation["responses"].items()):
                statuses_by_content.setdefault(str(get_schemas(response)), []).append(status)
            for statuses in statuses_by_content.values():
                response = operation["responses"][statuses[0]]
                yield from format_body(route, ",".join(statuses), response)


def format_routes(app):
    """Return all routes, with converters but without the names of path variables."""
    app.register_blueprint(front_page.pages)
    return sorted(
        re.sub(r"<(\w+:)?\w+>", r"<\1>", rule.rule) + f" {method}"
        for rule in app.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
    )


def format_command(command, name):
    yield name
    for parameter in command.params:
        info = parameter.to_info_dict()
        is_option = isinstance(parameter, click.Option)
        words = ["/".join(parameter.opts + parameter.secondary_opts) if is_option else "argument"]
        words.append(info["type"]["param_type"].lower())
        words += [flag for flag in ("required", "multiple", "is_flag") if info.get(flag)]
        if "choices" in info["type"]:
            words.append("|".join(info["type"]["choices"]))
        if parameter.nargs != 1:
            words.append(f"nargs={parameter.nargs}")
        if info["default"] not in (None, False, ()):
            words.append(f"default={info['default']}")
        yield "  " + " ".join(words)
    for subcommand_name, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from format_command(subcommand, f"{name} {subcommand_name}")


def format_settings():
    """Yield each environment variable, with its TOML key and its default."""
    defaults = msgspec.to_builtins(Settings())
    for variable, (section, name, _) in sorted(get_environment_variables(Settings()).items()):
        default = (defaults[section] if section else defaults)[name]
        yield f"{variable} {'.'.join(filter(None, (section, name)))} = {json.dumps(default)}"


def format_metrics(text):
    for family in sorted(text_string_to_metric_families(text), key=lambda family: family.name):
        labels = sorted({label for sample in family.samples for label in sample.labels})
        stages = sorted({one.labels["stage"] for one in family.samples if "stage" in one.labels})
        yield f"{family.name} {family.type} {{{','.join(labels)}}} {' '.join(stages)}".strip()


def format_celery(settings, monkeypatch):
    """Yield the registered tasks and beat's messages. No connection to a broker is opened."""
    apps = []

    def record_app(app, **_):
        apps.append(app)
        return Mock(exitcode=0)

    monkeypatch.setattr(CeleryApp, "Worker", record_app)
    monkeypatch.setattr(CeleryApp, "Beat", record_app)
    with threadpool_limits():  # Restores the limits that run_worker sets.
        run_worker(settings, ["default"])
    run_beat(settings)
    worker_app, beat_app = apps
    yield from (f"task {name}" for name in sorted(worker_app.tasks) if "celery." not in name)
    for _, entry in sorted(beat_app.conf.beat_schedule.items()):
        yield f"beat {entry['task']} {json.dumps(entry['args'])} {entry['options']['queue']}"


def test_public_interface_equals_snapshot(tmp_path, monkeypatch):
    settings = populate_store(Settings(home=str(tmp_path / "home"))).settings
    with run_in_process(settings) as (container, client):
        client.get("/v1/feed", params={"user_id": get_user_ids()[0]}).raise_for_status()
        sections = {
            "HTTP API": format_api(client.get("/openapi.json").json()),
            "All routes": format_routes(create_app(container)),
            "Commands": format_command(main, "newsstand"),
            "Settings": format_settings(),
            "Metrics": format_metrics(client.get("/metrics").text),
            "Celery": format_celery(settings, monkeypatch),
        }
        actual = [line for title, lines in sections.items() for line in (f"# {title}", *lines)]
    if os.environ.get("UPDATE_SNAPSHOT"):
        SNAPSHOT_PATH.write_text("\n".join(actual) + "\n")
    assert actual == SNAPSHOT_PATH.read_text().splitlines()
