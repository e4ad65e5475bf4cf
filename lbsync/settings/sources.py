"""Where a setting comes from: a flag, else the environment, else the config file, else its default."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lbsync.settings.table import SETTINGS, Setting
from lbsync.util.errors import InputError
from lbsync.util.files import read_bytes, to_text
from lbsync.util.malformed import Malformed
from lbsync.util.phrases import did_you_mean
from lbsync.util.yaml_reader import yaml_documents

Texts = Mapping[str, Sequence[str]]
Given = Mapping[str, Sequence[tuple[str, str]]]
"""By setting: each text that was given for it, after the place where it stood."""


def resolve(
    wanted: Iterable[Setting], flags: Texts, environment: Mapping[str, str], config_file: str | None
) -> Given:
    in_file = _read_file(config_file) if config_file else {}
    result = {}
    for setting in wanted:
        sources = (
            (f"{setting.name} in {config_file}", in_file.get(setting.name, ())),
            (setting.variable, _from_environment(setting, environment)),
            (f"--{setting.name}", flags.get(setting.name, ())),
        )
        given = [[(origin, text) for text in texts] for origin, texts in sources if texts]
        # Provider options merge by key, so that one flag does not discard the file's other options.
        chosen = given if setting.name == "provider-option" else given[-1:]
        if chosen:
            result[setting.name] = [pair for source in chosen for pair in source]
    return result


def value_of(setting: Setting, given: Sequence[tuple[str, str]]) -> Any:
    parsed = []
    for origin, text in given:
        try:
            parsed.append(setting.parse(text.strip()))
        except ValueError as error:
            raise InputError(f"{origin}: {error}") from None
    if setting.repeatable:
        return parsed
    if parsed:
        return parsed[-1]
    return None if setting.default is None else setting.parse(setting.default)


def _from_environment(setting: Setting, environment: Mapping[str, str]) -> list[str]:
    text = environment.get(setting.variable, "").strip()
    if not setting.repeatable:
        return [text] if text else []
    try:  # a provider option's value may itself be a list with commas
        return shlex.split(text if setting.name == "provider-option" else text.replace(",", " "))
    except ValueError as error:
        raise InputError(f"{setting.variable}: {error}") from None


def _read_file(path: str) -> Texts:
    try:
        documents = [
            document for document in yaml_documents(to_text(read_bytes(path))) if document is not None
        ]
    except Malformed as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise InputError(f"{path}: there is not enough memory to read it") from None
    if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
        raise InputError(
            f"{path}: it must be one YAML mapping of settings, with lines like 'min-backends: 2'"
        )
    texts: dict[str, Sequence[str]] = {}
    for key, value in documents[0].items() if documents else ():
        setting = _setting_named(str(key), path)
        if setting.name in texts:
            raise InputError(f"{path}: {setting.name} is set twice")
        texts[setting.name] = _texts(setting, value, path)
    return texts


def _setting_named(key: str, path: str) -> Setting:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", key).lower()
    if name not in SETTINGS and name.removesuffix("s") in SETTINGS:
        name = name.removesuffix("s")
    if name not in SETTINGS:
        raise InputError(f"{path}: unknown setting {key[:80]!r}{did_you_mean(name, SETTINGS)}")
    return SETTINGS[name]


def _texts(setting: Setting, value: Any, path: str) -> list[str]:
    def text(item: Any) -> str:
        if not isinstance(item, str):
            raise InputError(f"{path}: {setting.name} takes {setting.form}, not a nested or empty value")
        if "\ufffd" in item:
            raise InputError(f"{path}: the value of {setting.name} is not Unicode; save the file as UTF-8")
        return item

    def several(item: Any) -> list[str]:
        return [text(each) for each in (item if isinstance(item, list) else [item])]

    if value is None:
        return []
    if setting.name == "provider-option" and isinstance(value, dict):
        return [f"{key}={','.join(several(item))}" for key, item in value.items()]
    if setting.name == "allow-attach" and isinstance(value, dict):
        return [f"{key}={pool}" for key, item in value.items() for pool in several(item)]
    return several(value) if setting.repeatable else [text(value)]
