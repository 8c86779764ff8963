"""With this folder on PYTHONPATH, every Python process refuses to look up or reach another host, and notes the attempt.

OUTSIDE_CALLS_FILE gets a line for each. OUTSIDE_CALLS_ALLOWED lists networks, with commas, that a test has made itself.
"""

import ipaddress
import os
import socket
import sys

_ALLOWED = ["127.0.0.0/8", "::1/128", "0.0.0.0/32", "::/128", *os.environ.get("OUTSIDE_CALLS_ALLOWED", "").split(",")]
_NETWORKS = [ipaddress.ip_network(each) for each in _ALLOWED if each]


def _is_inside(host):
    if host in (None, "", "localhost", socket.gethostname()):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return any(address in network for network in _NETWORKS)


def _intercept(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if not _is_inside(host.decode() if isinstance(host, bytes) else host):
        with open(os.environ["OUTSIDE_CALLS_FILE"], "a") as calls:  # noqa: PTH123
            print(host, *sys.orig_argv[:3], file=calls)
        raise ConnectionRefusedError(f"the test intercepted a call to {host}")


sys.addaudithook(_intercept)
