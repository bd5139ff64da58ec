"""Check requests against the schema that Elastic publishes in @elastic/request-converter.

It detects unknown endpoints, parameters and keys, wrong types and missing fields. It does not
validate Painless, numeric limits or the names of index settings.
"""

import json
import re
import shutil
import subprocess
import tarfile
from urllib.parse import parse_qsl, urlsplit

from filelock import FileLock

from tests.support.servers import get_cache_directory, skip_or_fail

BUILTINS = {"string": (str,), "number": (int, float), "boolean": (bool,), "null": (type(None),)}


class SchemaValidationError(Exception):
    pass


def fetch_schema(version):
    archive = get_cache_directory() / f"elastic-request-converter-{version}.tgz"
    with FileLock(archive.with_suffix(".lock")):
        if not archive.exists():
            command = ["npm", "pack", "--silent", f"@elastic/request-converter@{version}"]
            if not shutil.which("npm") or subprocess.run(command, cwd=archive.parent).returncode:
                skip_or_fail("install npm, with access to its registry, to fetch Elastic's schema")
    with tarfile.open(archive) as files:
        return Schema(json.load(files.extractfile("package/dist/schema.json")))


def require(condition, message):
    if not condition:
        raise SchemaValidationError(message)


def make_type_reference(namespace, name):
    return {"kind": "instance_of", "type": {"namespace": namespace, "name": name}}


class Schema:
    def __init__(self, document):
        self.types = {
            (definition["name"]["namespace"], definition["name"]["name"]): definition
            for definition in document["types"]
        }
        routes = [(url, endpoint) for endpoint in document["endpoints"] for url in endpoint["urls"]]
        self.routes = sorted(routes, key=lambda route: route[0]["path"].count("{"))

    def check_request(self, method, target, body):
        """Validate the request and return the endpoint's name."""
        url = urlsplit(target)
        endpoint = self._find_endpoint(method, url.path)
        request = self._get_type(endpoint["request"])
        common = self.types["_spec_utils", "CommonQueryParameters"]["properties"]
        allowed = {parameter["name"] for parameter in request["query"] + common}
        for name, _ in parse_qsl(url.query):
            require(name in allowed, f"{endpoint['name']} has no parameter {name}")
        if endpoint["name"] == "bulk":
            lines = map(json.loads, body.splitlines())
            for action in lines:
                self.check(action, make_type_reference("_global.bulk", "OperationContainer"), {})
                if "delete" not in action:
                    next(lines)
        elif body:
            self._check_fields(
                json.loads(body), [(member, {}) for member in request["body"]["properties"]]
            )
        return endpoint["name"]

    def check(self, value, type_spec, generics):
        match type_spec["kind"]:
            case "literal_value":
                require(value == type_spec["value"], f"{value!r} is not {type_spec['value']!r}")
            case "array_of":
                require(isinstance(value, list), f"{value!r} is not a list")
                for item in value:
                    self.check(item, type_spec["value"], generics)
            case "dictionary_of":
                require(isinstance(value, dict), f"{value!r} is not an object")
                for item in value.values():
                    self.check(item, type_spec["value"], generics)
            case "union_of":
                require(
                    any(self._is_valid(value, item, generics) for item in type_spec["items"]),
                    f"{str(value)[:300]} matches no union member",
                )
            case "instance_of":
                self._check_instance(value, type_spec, generics)

    def _is_valid(self, value, type_spec, generics):
        try:
            self.check(value, type_spec, generics)
        except SchemaValidationError:
            return False
        return True

    def _check_instance(self, value, type_spec, generics):
        namespace, name = key = type_spec["type"]["namespace"], type_spec["type"]["name"]
        if key in generics:
            self.check(value, *generics[key])
        elif namespace == "_builtins":
            require(type(value) in BUILTINS.get(name, ()), f"{value!r} is not a {name}")
        elif (definition := self.types[key])["kind"] == "enum":
            text = json.dumps(value) if isinstance(value, bool) else value
            require(
                text in [member["name"] for member in definition["members"]],
                f"{value!r} is not a {name}",
            )
        elif definition["kind"] == "type_alias":
            variants = definition.get("variants", {})
            if "defaultTag" in variants and isinstance(value, dict):
                value = {variants["tag"]: variants["defaultTag"]} | value
            alternatives = definition["type"]
            if key == ("_types.mapping", "Property"):  # one member would accept any type's keys
                items = [
                    item
                    for item in alternatives["items"]
                    if item["type"]["name"] != "DynamicProperty"
                ]
                alternatives = {"kind": "union_of", "items": items}
            self.check(value, alternatives, self._bind_generics(definition, type_spec, generics))
        else:
            if "shortcutProperty" in definition and not isinstance(value, dict):
                value = {definition["shortcutProperty"]: value}
            self._check_fields(value, *self._get_properties(type_spec, generics))

    def _get_properties(self, type_spec, generics):
        """Return an interface's own and inherited properties, and the type of additional ones."""
        definition = self._get_type(type_spec["type"])
        bound = self._bind_generics(definition, type_spec, generics)
        inherited, additional = [], None
        if "inherits" in definition:
            inherited, additional = self._get_properties(definition["inherits"], bound)
        for behavior in definition.get("behaviors", []):
            if behavior["type"]["name"].startswith("AdditionalPropert"):
                additional = behavior["generics"][1], bound
        return inherited + [(member, bound) for member in definition["properties"]], additional

    def _check_fields(self, value, members, additional=None):
        require(isinstance(value, dict), f"{value!r} is not an object")
        types_by_name = {}
        for member, generics in members:
            names = [member["name"], *member.get("aliases", [])]
            types_by_name |= dict.fromkeys(names, (member["type"], generics))
            require(not member["required"] or value.keys() & names, f"{names[0]} is missing")
        for name, item in value.items():
            require(name in types_by_name or additional, f"{name} is unknown")
            self.check(item, *types_by_name.get(name, additional))

    def _bind_generics(self, definition, type_spec, generics):
        pairs = zip(definition.get("generics", []), type_spec.get("generics", []), strict=True)
        return {(name["namespace"], name["name"]): (argument, generics) for name, argument in pairs}

    def _get_type(self, name):
        return self.types[name["namespace"], name["name"]]

    def _find_endpoint(self, method, path):
        for url, endpoint in self.routes:
            if method in url["methods"] and re.fullmatch(
                re.sub(r"{\w+}", "[^/]+", url["path"]), path
            ):
                return endpoint
        raise SchemaValidationError(f"there is no {method} {path}")
