"""Comparing messages that were parsed together with each parsed alone."""

from collstream.errors import RefusedError


def accepted_alone(parser, values, many):
    """The place and message of each value that `parse` takes. `many` must refuse the others, for the same reasons."""
    for at, value in enumerate(values):
        try:
            one = parser.parse(value)
        except RefusedError as refusal:
            assert (str(many.others[at]), many.features[at]) == (str(refusal), None)
        else:
            yield at, one
