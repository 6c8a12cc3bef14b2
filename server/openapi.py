"""The OpenAPI description of the routes. The tests check real responses against it."""

import importlib.metadata
from typing import Any

from ..serializers.messages import MAX_MESSAGE_BYTES, MAX_TEXT_CHARACTERS
from ..serializers.queries import MAX_CHARTED_FEATURES, MAX_CHARTED_RECORDS, MAX_MATCHES, MAX_POINTS, MAX_QUEUED_RECORDS
from .limits import MAX_LIST_ITEMS, MAX_PAGE_ALARMS, PAGE_ALARMS

Schema = dict[str, Any]


def _of(kinds: str, about: str = "", **more: Any) -> Schema:
    return {"type": kinds.split() if " " in kinds else kinds} | ({"description": about} if about else {}) | more


def _time(about: str) -> Schema:
    return _of("string", about, format="date-time")


def _list(items: Schema, about: str = "") -> Schema:
    return _of("array", about, items=items)


def _object(fields: dict[str, Schema], **more: Any) -> Schema:
    """A field whose name ends in ? may be left out."""
    properties = {name.removesuffix("?"): schema for name, schema in fields.items()}
    return _of("object", properties=properties, required=[name for name in fields if name[-1] != "?"], **more)


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _one_or_many(name: str, *alternatives: str) -> Schema:
    item = {"anyOf": [*map(_named, (name, *alternatives))]} if alternatives else _named(name)
    return {"oneOf": [_named(name), _list(item) | {"maxItems": MAX_LIST_ITEMS}]}


_DEVICE = _of("string integer", "The device's id.", minLength=1, maxLength=MAX_TEXT_CHARACTERS)
_PLACE = {
    "topic": _of("string", "These three are where Kafka has the message that was sent."),
    "partition": _of("integer"),
    "offset": _of("integer"),
}
_SUMMARY = {
    "device": _of("string"),
    "records": _of("integer"),
    "labels": _of("integer"),
    "recent_accuracy": _of("number null", "Of its last 63 labelled answers."),
    "last_record": _time("When its last record came."),
}
_SCHEMAS = {
    "Record": _object(
        {
            "device": _DEVICE,
            "id?": _of("string integer null", "Lets a label name the record, and makes sending it again harmless."),
            "features": _of("object", "Numbers, categories, text, lists and objects, with no schema."),
            "label?": _of("string integer boolean null", "If it is known, the record is answered and then learned."),
        },
        examples=[{"device": "P-204", "id": "r-17", "features": {"heat": 93.1, "mode": "eco"}}],
    ),
    "Label": _object(
        {
            "device": _DEVICE,
            "id?": _of("string integer", "The record that it labels."),
            "from?": _of("string number", "In place of an id, the start of a span of time."),
            "to?": _of("string number", "The end of that span, which is included."),
            "label?": _of("string integer boolean", "The true class."),
            "withdraw?": _of("boolean", "In place of a label, takes one back."),
        },
        examples=[{"device": "P-204", "id": "r-17", "label": "worn"}],
    ),
    "Prediction": _object(
        {
            "id": _of("string integer null", "The record's."),
            "time": _of("string null", "The record's own time."),
            "label": _of("string null", "The answer, or null until a label has been seen."),
            "probabilities": _of("object", "Of each class.", additionalProperties=_of("number")),
            "model": _of("string null", "The model with the most weight."),
            "drift": _of("boolean", "Whether the device has lately changed its concept."),
        }
        | _PLACE
    ),
    "Place": _object(_PLACE),
    "Alarm": _object(
        {
            "alarm": _of("string", "Its id."),
            "state": _of("string", enum=["open", "closed"]),
            "device": _of("string"),
            "class": _of("string"),
            "probability": _of("number", "Of the record that changed it."),
            "id": _of("string integer null", "Of that record."),
            "time": _time("Of that record."),
            "since": _time("When the evidence for it began."),
            "reasons": _list(_object({"feature": _of("string"), "value": {}, "text": _of("string")})),
            "opened?": _time("Once closed, when it opened."),
            "until?": _time("Once closed, when the evidence for it ended."),
            "cause?": _of("string", "Why it closed."),
            "verdict?": _named("Verdict"),
        }
    ),
    "Alarms": _object(
        {
            "alarms": _list(_named("Alarm"), "Newest first."),
            "total": _of("integer", "On all pages."),
            "next": _of("string null", "Pass it as `after` for the next page."),
        }
    ),
    "Judgement": _object(
        {"verdict": _of("string", enum=["confirmed", "dismissed"])}, examples=[{"verdict": "dismissed"}]
    ),
    "Verdict": _object(
        {
            "alarm": _of("string"),
            "device": _of("string"),
            "verdict": _of("string null", "Null once it is undone.", enum=["confirmed", "dismissed", None]),
            "label": _of("string null", "What the stretch was labelled."),
            "teaches": _of("boolean", "Whether any record of the stretch was still waiting for a label."),
            "from": _time("The start of the stretch."),
            "to": _time("Its end."),
            "time": _time("When the verdict was given."),
        }
    ),
    "Devices": _object(
        {"devices": _list(_object(_SUMMARY)), "complete": _of("boolean", "Whether every partition answered.")}
    ),
    "Device": _object(
        _SUMMARY
        | {
            "drift": _of("boolean"),
            "window": _of("object", "Its labelled records of each class.", additionalProperties=_of("integer")),
            "models": _list(_object({"name": _of("string"), "weight": _of("number"), "score": _of("number null")})),
            "regions": _list(
                _object(
                    dict.fromkeys(("feature", "kind", "value"), _of("string"))
                    | {"records": _of("integer"), "scores": _list(_of("number"))}
                ),
                "Each has a score for each model, in the order of `models`.",
            ),
            "history": _list(
                _object(
                    {"feature": _of("string")} | dict.fromkeys(("last", "recent", "usual", "spread"), _of("number"))
                ),
                "What the device remembers of each number.",
            ),
            "importances": _list(
                _object({"feature": _of("string"), "field": _of("string"), "share": _of("number")}),
                "The features that the fleet's trees gain most from.",
            ),
        }
    ),
    "Recent": _object(
        {
            "records": _of("integer", "How many the points were taken from."),
            "times_ms": _list(_of("integer"), "Each point's time. The other lists follow this one."),
            "answers": _list(_of("string null")),
            "labels": _list(_of("string null")),
            "probabilities": _list(
                _object({"class": _of("string"), "values": _list(_of("number null"))}),
                "A class that was not among a record's three likeliest has 0.",
            ),
            "features": _list(
                _object(
                    {
                        "feature": _of("string"),
                        "kind": _of("string", enum=["number", "category"]),
                        "values": _list(_of("number string null")),
                    }
                )
            ),
        }
    ),
    "Queue": _object(
        {
            "records": _list(
                _object(
                    {
                        "address": _named("Label"),
                        "time": _of("string null"),
                        "probabilities": _of("object", additionalProperties=_of("number")),
                        "features": _list(_object({"feature": _of("string"), "value": _of("number string")})),
                    }
                ),
                "To label one, add `label` to its `address`, and post that to `/v1/labels`.",
            ),
            "classes": _list(_of("string"), "Commonest first."),
        }
    ),
    "Status": _object(
        {
            "name": _of("string", "Of the deployment."),
            "partitions": _of("integer"),
            "answering": _of("integer", "The partitions whose workers answered."),
            "classes": _list(_of("string"), "Commonest first."),
            "usual": _of("string null", "The label that dismisses an alarm."),
            "assume_label": _of("string null"),
            "wait_seconds": _of("number"),
            "raises_alarms": _of("boolean", "Whether any class is set to."),
            "waiting_for_labels": _of("boolean", "Whether none has yet had enough labels to."),
        }
    ),
    "Error": _object(
        {
            "error": _of("string", "The cause, on one line."),
            "stored?": _of("boolean null", "Whether Kafka has the message; null if that is not known."),
        }
    ),
}
_ERRORS = {
    400: "The request is wrong.",
    401: "The token is missing or wrong.",
    403: "It came from another site, or names a host that is not loopback.",
    404: "There is no such thing.",
    408: "The body did not all come.",
    409: "It cannot be done now.",
    413: f"The body is over {MAX_MESSAGE_BYTES:,} bytes, or the list over {MAX_LIST_ITEMS:,} items.",
    429: "Too much is in flight.",
    503: "Kafka is away.",
    504: "Kafka or the workers did not answer in time.",
}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _query(name: str, schema: Schema, about: str, required: bool = False) -> Schema:
    return {"name": name, "in": "query", "required": required, "description": about, "schema": schema}


def _path(name: str, about: str) -> Schema:
    return _query(name, _of("string"), about, True) | {"in": "path"}


def _operation(
    name: str, summary: str, about: str, answer: Schema, *parameters: Schema, body: Schema | None = None, also: Any = ()
) -> Schema:
    statuses = sorted({400, 401, 403, 429, 503, 504, *also, *((408, 413) if body else ())})
    errors = {str(status): {"description": _ERRORS[status]} | _json(_named("Error")) for status in statuses}
    operation = {"operationId": name, "summary": summary, "description": about, "parameters": parameters}
    operation["responses"] = {"200": {"description": "Done."} | _json(answer)} | errors
    return operation | ({"requestBody": {"required": True} | _json(body)} if body else {})


_ALARM = _path("alarm", "The alarm's id.")
_PATHS = {
    "/v1/records": {
        "post": _operation(
            "predict",
            "Send a record, and get its prediction",
            "A list of records gets a list. On a 504, `stored` says whether the record is in Kafka.",
            _one_or_many("Prediction", "Error"),
            body=_one_or_many("Record"),
        )
    },
    "/v1/labels": {
        "post": _operation(
            "label",
            "Label a record or a span of time",
            "It answers once Kafka has the label. A list of labels gets a list.",
            _one_or_many("Place"),
            body=_one_or_many("Label"),
        )
    },
    "/v1/alarms": {
        "get": _operation(
            "listAlarms",
            "List alarms",
            "As of the workers' last checkpoint. It needs no worker.",
            _named("Alarms"),
            _query("state", _of("string", enum=["open", "closed"], default="open"), "Open, or lately closed."),
            _query("device", _of("string"), "Only this device's."),
            _query("limit", _of("integer", minimum=1, maximum=MAX_PAGE_ALARMS, default=PAGE_ALARMS), "A page's size."),
            _query("after", _of("string"), "The `next` of the page before."),
        )
    },
    "/v1/alarms/{alarm}/verdict": {
        "put": _operation(
            "judgeAlarm",
            "Confirm or dismiss an alarm",
            "It labels the alarm's stretch of time with the alarm's class, or with the usual one.",
            _named("Verdict"),
            _ALARM,
            body=_named("Judgement"),
            also=(404, 409),
        ),
        "delete": _operation(
            "undoVerdict", "Undo a verdict", "It withdraws that label.", _named("Verdict"), _ALARM, also=(404, 409)
        ),
    },
    "/v1/devices": {
        "get": _operation(
            "findDevices",
            "Find devices",
            f"The first {MAX_MATCHES}, in the order of their ids.",
            _named("Devices"),
            _query("prefix", _of("string"), "The start of an id."),
        )
    },
    "/v1/devices/{device}": {
        "get": _operation(
            "inspectDevice",
            "See why a device answers as it does",
            "What `collstream inspect DEVICE --json` gives, from the worker's live state.",
            _named("Device"),
            _path("device", "Its id, percent-encoded. `/v1/devices/?device=ID` is the same."),
            also=(404,),
        )
    },
    "/v1/recent": {
        "get": _operation(
            "recentRecords",
            "Get a device's recent records, as series",
            f"Up to {MAX_POINTS} points and {MAX_CHARTED_FEATURES} features, from records whose wait has not ended.",
            _named("Recent"),
            _query("device", _of("string"), "Its id.", required=True),
            _query("last", _of("integer", minimum=1, maximum=MAX_CHARTED_RECORDS, default=200), "How many to span."),
            _query("feature", _list(_of("string")), "A feature to put first."),
            also=(404,),
        )
    },
    "/v1/queue": {
        "get": _operation(
            "worthLabelling",
            "Get records that are worth labelling",
            f"A fresh draw of up to {MAX_QUEUED_RECORDS} recent records with no label, favouring those in doubt.",
            _named("Queue"),
        )
    },
    "/v1/status": {
        "get": _operation(
            "status", "See whether the workers answer", "With the settings that shape alarms.", _named("Status")
        )
    },
}


def openapi(secured: bool) -> Schema:
    about = "Records and labels in, predictions and alarms out. Every request goes through Kafka."
    return {
        "openapi": "3.1.0",
        "info": {"title": "collstream", "version": importlib.metadata.version("collstream"), "description": about},
        "paths": _PATHS,
        "components": {"schemas": _SCHEMAS, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if secured else [],
    }
