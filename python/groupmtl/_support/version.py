"""The release, which saved files record."""

VERSION = "0.2.0"
