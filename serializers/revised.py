"""A format that has earlier versions. It is apart from `frames`, since the migrations know every such format."""

from .frames import Format


class RevisedFormat(Format):
    """Opens its earlier versions too, by the steps in `migrations.registry`."""

    def open(self, data: bytes) -> bytes:
        if self.version_of(data) == self.version:
            return super().open(data)
        from .migrations.registry import migrate  # The registry imports the formats, and so this module.

        return migrate(self, data)
