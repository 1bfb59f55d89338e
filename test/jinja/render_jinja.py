"""Reads templates and their variables as JSON, and writes what transformers' Jinja makes of each, or null."""

import json
import sys

from transformers.utils.chat_template_utils import _compile_jinja_template


def render(source: str, variables: dict[str, object]) -> str | None:
    try:
        return str(_compile_jinja_template(source).render(variables))
    except Exception:  # noqa: BLE001
        return None


job = json.load(sys.stdin)
json.dump([render(source, json.loads(job["variables"])) for source in job["sources"]], sys.stdout)
