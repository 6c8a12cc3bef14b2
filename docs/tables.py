"""Rewrites the manual's tables of settings, metrics and alerts from the code. Each stands between two markers."""

import argparse
import importlib
import inspect
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from collstream.agents.catalogue import CATALOGUE, PREFIX
from collstream.cli.main import COMMANDS
from collstream.settings import Setting, Settings

DOCS = Path(__file__).parent
FLOORS = ["topics", "serializers", "pipeline", "learning", "library", "runtime", "agents", "server", "cli"]


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    rule = " | ".join("---" for _ in header.split("|"))
    return "".join(f"| {line} |\n" for line in [header, rule, *lines])


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names if name)


def groups(base: type[Settings]) -> Iterator[type[Settings]]:
    for group in base.__subclasses__():
        if group.__module__.startswith("collstream."):
            yield from (group, *groups(group))


def setting_row(setting: Setting) -> tuple[str, ...]:
    allowed = code(setting.choices)
    if math.isfinite(setting.least):
        most = f"to {setting.most:.10g}" if math.isfinite(setting.most) else "or more"
        allowed = f"{setting.least:.10g} {most}"
    default = setting.default
    default = Path("~") / default.relative_to(Path.home()) if isinstance(default, Path) else default
    return code([setting.variable]), code([setting.show(default)]), setting.about + (allowed and f" ({allowed})")


def settings() -> str:
    helps, sections, seen = {}, [], set()
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"collstream.cli.{command}").add_arguments(parser)
        helps[command] = re.findall(r"^  (--[\w-]+)", parser.format_help(), re.MULTILINE)
    for group in sorted(groups(Settings), key=lambda group: (FLOORS.index(group.__module__.split(".")[1]), str(group))):
        fresh = [setting for setting in group.declared() if setting.variable not in seen]
        readers = [command for command, flags in helps.items() if fresh and all(s.flag in flags for s in fresh)]
        if readers:
            seen |= {setting.variable for setting in fresh}
            title = (inspect.getdoc(group) or "").partition("\n")[0].rstrip(".")
            rows = table("variable | default | meaning", map(setting_row, fresh))
            sections.append(f"## {title}\n\nRead by {code(readers)}.\n\n{rows}")
    return "\n".join(sections)


def metrics() -> str:
    rows = [
        (
            code([PREFIX + name]),
            "; ".join(code([k]) + (f": {', '.join(v)}" if v else "") for k, v in labels.items()),
            about,
        )
        for name, (about, labels, _) in CATALOGUE.items()
    ]
    return table("metric | labels | meaning", rows)


def alerts() -> str:
    rules = yaml.safe_load((DOCS.parent / "deploy/prometheus/alerts.yml").read_text(encoding="utf-8"))["groups"]
    found = [(rule["alert"], rule["annotations"]) for group in rules for rule in group["rules"] if "alert" in rule]
    names = re.compile(r"COLLSTREAM_\w+|collstream[_ ]\w+")
    rows = [(code([name]), notes["summary"], names.sub(r"`\g<0>`", notes["action"])) for name, notes in found]
    return table("alert | meaning | what to do", rows)


PAGES = {DOCS / "settings.md": settings, DOCS / "metrics.md": metrics, DOCS / "operating.md": alerts}


def render(page: Path) -> str:
    start, end = "<!-- make generate -->\n", "<!-- end -->\n"
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    return f"{before}{start}\n{PAGES[page]()}\n{end}{rest.partition(end)[2]}"


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render(page), encoding="utf-8")
