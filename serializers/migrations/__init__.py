"""Readers for the formats of earlier releases, so that the rest of the code knows only today's.

There is a file for each family of formats. It declares each old version as a `Format` of its own, such as

    PACKET_1 = Format("a routed packet", b"CSpk", 1)

whose `open` and `unpack` give the payload just as that release wrote it.

- Where one old payload becomes one new payload, write a function from the one to the other and list it in
  `registry.STEPS`. Today's format, a `RevisedFormat`, then applies it in `open`.
- Where it does not, as when rows are regrouped, list nothing. The loader asks `Format.version_of` and hands old rows to
  this package. Today's `Format.open` refuses them.

A migration's input is untrusted, like any stored bytes: it raises `CorruptError`, and today's parser checks its output.
"""
