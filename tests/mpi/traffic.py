"""Checks that rclink carried a job's traffic, by the line that it logs as each endpoint closes."""

import re

from .launchers import Provider

LOGGING = ["env", "FI_LOG_LEVEL=info", "FI_LOG_PROV=rclink"]
TOTALS = re.compile(
    r"rclink: sent (\d+) messages and \d+ bytes, received (\d+) messages and \d+ bytes, "
    r"over ((?:shm|tcp|verbs|none|,)+)"
)


def fault(provider: Provider, output: str, ranks: int, backends: set[str]) -> str | None:
    """Says what is wrong, unless each rank has sent and received, over exactly `backends`."""
    if provider.name != "rclink":
        return None
    endpoints = TOTALS.findall(output)
    if ranks == 1:
        # A lone rank need not send anything.
        return None if endpoints else "the provider logged no endpoint"
    # Open MPI opens a second endpoint for windows, which may stay idle.
    busy = [used for sent, received, used in endpoints if int(sent) and int(received)]
    if len(busy) < ranks:
        return f"the provider logged traffic on {len(busy)} endpoints, for {ranks} ranks"
    for used in busy:
        if set(used.split(",")) != backends:
            return f"an endpoint used {used}, and not {','.join(sorted(backends))}"
    return None
