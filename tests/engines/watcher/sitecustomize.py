"""Python runs this in every process of a job, to note what a test cannot see from outside."""

import ipaddress
import os
import socket
import sys


def note(kind, text):
    with open(os.path.join(os.environ["JOB_NOTES"], kind), "a") as notes:
        print(text, file=notes)


def is_this_machine(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost", socket.gethostname())


def refuse_other_hosts(event, arguments):
    """Stops what a new release of an engine might add in Python. It does not see native code."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if not is_this_machine(host):
        note("hosts", host)
        raise OSError(f"tests stay on loopback, and {host} is not there")


def note_scans():
    from nextbatch.sources.csv.scan import Scanner

    run = Scanner.run

    def noted_run(*arguments):
        note("scans", os.environ["RANK"])
        return run(*arguments)

    Scanner.run = noted_run


sys.addaudithook(refuse_other_hosts)
if "TORCHELASTIC_RUN_ID" in os.environ:
    note_scans()
