import ast
import inspect
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest
from msgspec import structs

from newsstand.errors import InvalidInputError
from newsstand.settings import Settings, load_settings
from newsstand.settings.section import SettingsSection

DOCS_PATH = Path(__file__).parents[3] / "docs" / "settings.md"


def load_from_toml(home, toml_text="", **variables):
    (home / "newsstand.toml").write_text(toml_text)
    return load_settings({"NEWSSTAND_HOME": str(home), **variables})


def test_environment_overrides_file_and_file_overrides_defaults(tmp_path):
    settings = load_from_toml(
        tmp_path,
        '\ufeff[api]\nport = 9000\nworkers = 4\n[feed.category_lifetime_hours]\n"food" = 200',
        NEWSSTAND_API_PORT="9001",
        NEWSSTAND_READER_OTHERS="bow, lstm",
        NEWSSTAND_ENCODER_LABELS="false",
        NEWSSTAND_STORE_URL="http://127.0.0.1:9200",
    )
    assert (settings.api.port, settings.api.workers, settings.api.host) == (9001, 4, "127.0.0.1")
    assert (settings.reader.others, settings.encoder.labels) == (("bow", "lstm"), False)
    assert (settings.feed.get_lifetime("food"), settings.feed.get_lifetime()) == (
        200 * 3600,
        48 * 3600,
    )
    assert settings.store.url == "http://127.0.0.1:9200"


@pytest.mark.parametrize(
    ("toml_text", "variables", "expected_message"),
    [
        ("[feed]\nlifetime = 3", {}, "unknown field `lifetime`"),
        ("[feed", {}, "newsstand.toml"),
        ("feed = 3", {}, "feed"),
        ("", {"NEWSSTAND_FEED_EXPLORATION": "2"}, "feed.exploration"),
        ("", {"NEWSSTAND_READER_MODEL": "gpt"}, "reader.model"),
        ("", {"NEWSSTAND_FEED_CATEGORY_LIFETIME_HOURS": "food=2"}, "JSON object"),
    ],
)
def test_invalid_setting_error_names_the_cause(tmp_path, toml_text, variables, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        load_from_toml(tmp_path, toml_text, **variables)


def render_reference(section, title="Top level"):
    """Return the documentation's tables, built from each field's default and docstring."""
    statements = ast.parse(inspect.getsource(type(section))).body[0].body
    docstrings = {
        field.target.id: " ".join(docstring.value.value.split())
        for field, docstring in pairwise(statements)
        if isinstance(field, ast.AnnAssign) and isinstance(docstring, ast.Expr)
    }
    rows = [
        f"| `{name}` | `{msgspec.json.encode(getattr(section, name)).decode()}` | {docstring} |\n"
        for name, docstring in docstrings.items()
    ]
    subsections = {
        name: value
        for name, value in structs.asdict(section).items()
        if isinstance(value, SettingsSection)
    }
    assert len(rows) + len(subsections) == len(structs.fields(section)), (
        f"{title} lacks a docstring"
    )
    table = f"\n## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
    return table + "".join(
        render_reference(value, f"`[{name}]`") for name, value in subsections.items()
    )


def test_docs_list_every_setting_and_example_loads(tmp_path):
    introduction, _, tables = DOCS_PATH.read_text().partition("\n## ")
    assert f"\n## {tables}" == render_reference(Settings())
    example = introduction.split("```toml\n")[1].split("```")[0]
    assert load_from_toml(tmp_path, example).feed.get_lifetime() == 72 * 3600
