"""The arguments of `collstream doctor`, and its main function."""

import argparse
import dataclasses
import glob
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import cast

from rich.console import Console

from ...errors import CollstreamError
from ...learning.options import LearningOptions
from ...pipeline.options import AlarmOptions, JoinOptions, Layout, Options
from ...serializers.inputs.reader import Decoding
from ...serializers.inputs.transform import TransformOptions
from ...serializers.packets import Kind
from ...topics.admin import Admin, check_topics
from ...topics.connection import Connection
from ...topics.deployment import Deployment
from ...topics.reader import Reader, newest
from ...topics.registry import RegistryOptions
from ..display import printable
from ..flags import add_settings, read_settings
from ..terminal import columns, plain_console
from .checkup import Checkup, check
from .features import Feature
from .proposal import propose
from .sample import Sample, Topic, fetch

MAX_SAMPLE_MESSAGES = 1_000_000
_SHOWN_NAMES, _SHOWN_FEATURES = 8, 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sample", type=int, default=10_000, help="messages to read of each topic (default: 10000)")
    add_settings(
        parser, Deployment, Connection, RegistryOptions, Layout, TransformOptions, JoinOptions, LearningOptions
    )
    add_settings(parser, AlarmOptions)


def run(args: argparse.Namespace) -> int:
    if not 0 < args.sample <= MAX_SAMPLE_MESSAGES:
        raise CollstreamError(f"--sample must be from 1 to {MAX_SAMPLE_MESSAGES}, not {args.sample}")
    connection, deployment, console = read_settings(args, Connection), read_settings(args, Deployment), plain_console()
    options = Options(
        read_settings(args, LearningOptions),
        read_settings(args, Layout),
        read_settings(args, JoinOptions),
        alarms=read_settings(args, AlarmOptions),
    )
    registry = read_settings(args, RegistryOptions).connect()
    decoding = Decoding(registry, read_settings(args, TransformOptions).load())
    admin = Admin(connection)
    console.print(f"Connected to {connection.brokers} ({connection.protocol}); brokers: {len(admin.broker_ids)}.")
    if registry:
        registry.check()
    found, topics = check_topics(admin, deployment).topics, []
    missing = sum(name not in found for name in deployment.own_topics)
    console.print(f"A worker would create {missing} topics." if missing else f"The topics of {deployment.name} fit.")
    for topic, kind in deployment.sources.items():
        if topic in found:
            partitions = found[topic].partitions
            with Reader(connection, deployment, topic, newest(partitions, args.sample)) as reader:
                topics.append(Topic(topic, cast(Kind, kind), fetch(topic, reader.to_end(), args.sample + partitions)))
    checkup = check(topics, options, decoding)
    _show_samples(console, checkup.samples, checkup.labels)
    _show_features(console, checkup.features)
    console.print()
    for fatal, text, _ in checkup.findings:
        line = printable(f"{'Problem' if fatal else 'Note'}: {text}.")
        console.print(line, style="red" if fatal else "yellow", soft_wrap=True)
    if not decoding.transform:
        _show_proposal(console, topics, options, decoding, checkup)
    if checkup.problems:
        raise CollstreamError(f"these settings cannot work: {printable(checkup.problems[0])}")
    if any(finding.untried for finding in checkup.findings):
        console.print("No problem was found, but not all of these settings could be tried.", style="yellow")
    else:
        console.print("These settings can work.", style="green")
    return 0


def _show_proposal(
    console: Console, topics: Sequence[Topic], options: Options, decoding: Decoding, checkup: Checkup
) -> None:
    """Print better settings as `export` lines. Only settings that have been tried on the sample are proposed."""
    current, own = options.layout, [topic for topic in topics if topic.kind != "own"]
    if layout := proposed(own, options, decoding):
        if not checkup.problems:  # What works is the user's choice, and stays.
            layout = dataclasses.replace(current, ignore=layout.ignore, decimal=layout.decimal)
        if layout != current:
            console.print(
                "\nProposed settings, which were tried on this sample. Check that each names the right field:"
            )
            for setting in Layout.declared():
                value = getattr(layout, setting.name)
                if value != setting.default or value != getattr(current, setting.name):
                    print(f"export {setting.variable}={shlex.quote(setting.show(value))}", flush=True)
            console.print()
    elif checkup.problems and any(topic.messages for topic in own):
        console.print("No layout was found that fits your topics. COLLSTREAM_TRANSFORM reads any shape.")


def proposed(topics: Sequence[Topic], options: Options, decoding: Decoding) -> Layout | None:
    """A layout under which these topics can work, with the features that teach nothing ignored."""
    if not (layout := propose(topics, options.layout, decoding)):
        return None
    trial = check(topics, Options(layout=layout, join=options.join), decoding)
    if trial.problems:
        return None
    useless = [feature.name for feature in trial.features if feature.looks_like and not feature.usable]
    patterns = (glob.escape(name) for name in useless if name.isprintable() and "," not in name)
    return dataclasses.replace(layout, ignore=(*layout.ignore, *sorted(patterns)))


def _show_samples(console: Console, samples: Sequence[Sample], labels: Sequence[str | None]) -> None:
    if not samples:
        return
    table = columns("topic", ">sampled", ">records", ">labels", ">tombstones", ">refused")
    refusals, devices, classes = columns("refused on", ">count", "first reason"), Counter[str](), Counter[str]()
    for sample in samples:
        counts = sample.messages, len(sample.records), len(sample.labels), sample.tombstones, sample.refused.total()
        table.add_row(sample.topic, *(f"{count:,}" for count in counts))
        for code, count in sample.refused.most_common():
            refusals.add_row(sample.topic, f"{count:,}", printable(sample.reasons[code]))
        devices.update(message.device for message in (*sample.records, *sample.labels))
        classes.update(message.label for message in (*sample.records, *sample.labels) if message.label is not None)
    console.print("", table, *["", refusals] * bool(refusals.rows), "")
    for title, names in ("Devices", devices), ("Classes", classes):
        shown = [f"{printable(name)} ({count:,})" for name, count in names.most_common(_SHOWN_NAMES)]
        console.print(f"{title}: {len(names):,}.", ", ".join(shown + ["…"] * (len(names) > _SHOWN_NAMES)))
    console.print(f"Sampled records with a label: {sum(label is not None for label in labels):,} of {len(labels):,}.")


def _show_features(console: Console, features: Sequence[Feature]) -> None:
    if not features:
        return
    table = columns("feature", "kind", ">present", "values", "looks like")
    for name, kind, present, values, looks_like, _ in features[:_SHOWN_FEATURES]:
        table.add_row(printable(name), kind, f"{present:.0%}", values, looks_like, style="yellow" if looks_like else "")
    console.print("", table)
    if len(features) > _SHOWN_FEATURES:
        console.print(f"… and {len(features) - _SHOWN_FEATURES:,} more.")
