"""Where torch comes from."""

CHANNELS = ("release", "test", "nightly", "pypi")
CHANNEL_ALIASES = {"stable": "release", "rc": "test", "nightlies": "nightly"}
